"""Templates from recipes, and the guides that build on other families or on the optimiser."""

from fwdbwd.emissions.guide import Guide, guide_for
from fwdbwd.learning.guides import composite, family, linked, regression  # noqa: F401 (they register themselves)
from fwdbwd.learning.guides.recipes import as_recipe, essential_rows, options_of, template, wanted

__all__ = ["Guide", "as_recipe", "essential_rows", "guide_for", "options_of", "template", "wanted"]
