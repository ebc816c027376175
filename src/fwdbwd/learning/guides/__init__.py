"""What learning knows of each family: how to start it from data, and how to keep it from collapsing."""

from fwdbwd.learning.guides import composite, discrete, linked, normal, regression, scalar  # noqa: F401 (they register themselves)
from fwdbwd.learning.guides.base import (
    Guide,
    as_recipe,
    essential_rows,
    guide_for,
    options_of,
    template,
    wanted,
)

__all__ = ["Guide", "as_recipe", "essential_rows", "guide_for", "options_of", "template", "wanted"]
