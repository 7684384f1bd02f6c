"""Some methods of a PyTorch module are named like functions that read files or settings."""

import sys

from jaxstab.identity import source


def test_only_the_methods_read_nothing():
    def restore(module, state):
        module.eval().load_state_dict(state)
        return module.modules()

    def load(path):
        from checkpoints import load_state_dict

        return load_state_dict(path)

    assert source.read(restore).outside is None
    assert source.read(load).outside == "load_state_dict"
    assert source.read(lambda: len(sys.modules)).outside == "modules"
