from dataclasses import asdict

import pytest

import japols_jax
from japols_jax import PRESETS, InputError, override


def as_text(tree, prefix=""):
    for name, value in tree.items():
        yield from as_text(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, str(value))]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_field_can_be_set_from_its_text(preset):
    assert override(PRESETS["default"], dict(as_text(asdict(PRESETS[preset])))) == PRESETS[preset]


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("colour", "red", "no setting 'colour'.*lines"),
        ("foreground", "1", "foreground.FIELD"),
        ("foreground.sensitivity", "2", "from 0 to 1"),
        ("foreground.sensitivity", "nan", "from 0 to 1"),
        ("foreground.method", "magic", "network, threshold"),
        ("foreground.motion", "maybe", "true or false"),
        ("lines", "1.5", "whole number"),
        ("pols.domain", "100", "two whole numbers"),
    ],
)
def test_a_bad_setting_names_the_remedy(path, text, message):
    with pytest.raises(InputError, match=message):
        override(PRESETS["default"], {path: text})


@pytest.mark.parametrize("name", sorted(set(japols_jax.__all__) - {"PRESETS"}))
def test_every_export_is_documented(name):
    documentation = getattr(japols_jax, name).__doc__
    assert documentation
    assert not documentation.startswith(f"{name}(")
