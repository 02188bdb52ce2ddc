"""Recipes with small scenes and crops. As a script, this is the command line with such a recipe for `compact`."""

from dataclasses import replace

from vinpaint.cli import main
from vinpaint.training.recipes import RECIPES


def create_small_recipe(configuration):
    recipe = RECIPES["hstvi", configuration]
    example_spec = replace(recipe.example_spec, scene_shape=(8, 64, 96), crop_height=32, crop_width=32)
    return replace(recipe, example_spec=example_spec)


if __name__ == "__main__":
    RECIPES["hstvi", "compact"] = create_small_recipe("compact")
    main()
