"""torch.compile on the PyTorch device. The checks are in device/compiling.py."""

import pytest

from test_device import checks_in, outcomes


@pytest.mark.parametrize("check", checks_in("compiling.py"))
def test_compiled(gotpu, check):
    assert not (failure := outcomes(gotpu, "compiling.py")[check]), failure
