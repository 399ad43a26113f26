"""The selectors, which choose items to label. Each is one module, and one entry of `SELECTORS`."""

from salf_async.registry import Registry

SELECTORS = Registry(
    "selectors",
    {
        "coverage": "coverage:CoverageSelector",
        "random": "random_selector:RandomSelector",
        "uncertainty": "uncertainty:UncertaintySelector",
    },
)
