"""Constrained policy optimisation (Achiam et al., 2017), plain and with a shaped cost."""

from importlib.util import find_spec

from ....spec.errors import InputError

if find_spec("torch") is None:
    raise InputError(
        "The learners cpo and icpo need PyTorch, which is not installed. "
        "Install studyctl with its `cpo` extra; in a checkout: pip install '.[cpo]'"
    )
