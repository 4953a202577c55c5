"""Pydantic's models, which this suite's environment has."""

from tests.python.definitions_test import CHECK_KIND, script


def test_a_model_is_loaded_once_and_still_validates():
    model = """
        import pydantic
        class Part(pydantic.BaseModel):
            tags: list[str] = []
        class Own(pydantic.BaseModel):
            number: int = pydantic.Field(gt=0)
            part: Part = Part()
            @pydantic.field_validator("number")
            @classmethod
            def odd(cls, number):
                assert number % 2
                return number
            def __call__(self): return self.number
        value = Own(number=7)"""
    validation = """
        for make in (lambda: Own(number=-1), lambda: Own(number=2)):
            try:
                call(make)
            except Exception as error:
                assert "validation error for Own" in str(error)
            else:
                raise AssertionError"""
    assert script(model, CHECK_KIND, validation) == ""
