import uuid

import pytest


@pytest.fixture(params=["owned", "published"])
def build(request, place):
    """Compiles a node so that this process feeds it, or so that the daemon does."""
    del place

    def compile_node(node, **settings):
        if request.param == "owned":
            return node.compile(**settings)
        with pytest.warns(UserWarning, match="is not detached"):
            return node.compile(name=uuid.uuid4().hex, lifetime="detached", **settings)

    return compile_node
