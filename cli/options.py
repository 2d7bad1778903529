"""The options that several commands share."""

from typing import Annotated

from typer import Argument, Option

ConfigArgument = Annotated[str, Argument(help="A TOML file.", metavar="CONFIG")]
StoreOption = Annotated[
    str, Option("--store", help="The store: a folder or an object-store URL.", metavar="STORE", envvar="DIVSHIFT_STORE")
]
Overrides = Annotated[list[str] | None, Option("--set", help="Override a config key. Repeatable.", metavar="KEY=VALUE")]
ReleaseOption = Annotated[str | None, Option("--release", help="A release other than the current one.", metavar="NAME")]
RecipeOption = Annotated[
    str | None, Option("--recipe", help="A named recipe, such as resnet50, vit_b16 or vit_l16.", metavar="NAME")
]
Frozen = Annotated[bool, Option("--frozen", help="Embed each photo once, and fit only a linear head.")]
