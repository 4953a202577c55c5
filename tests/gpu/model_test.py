"""A real PyTorch model, which the stand-ins cannot run."""

import pytest

from tests.gpu.machine import REAL_GPUS, on_gpu, reader_gpu


@pytest.mark.skipif(not REAL_GPUS, reason="it needs PyTorch on a real GPU")
@pytest.mark.parametrize("transport", ["cuda_ipc", "nccl"])
def test_two_stages_equal_the_whole_model(transport):
    from tests.gpu.model import check_two_stages

    check_two_stages(on_gpu(0), on_gpu(reader_gpu(transport)), "cuda", transport)
