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
    str | None,
    Option("--recipe", help="A named recipe, such as dinov2, resnet50, vit_b16 or covariates.", metavar="NAME"),
]
Frozen = Annotated[bool, Option("--frozen", help="Embed each photo once, and fit only a linear head.")]
RunOption = Annotated[str, Option("--run", help="A run's name, or the partition that it trained on.", metavar="RUN")]
Invasive = Annotated[str | None, Option("--invasive", help="A list of invasive species.", metavar="FILE")]
Pool = Annotated[bool, Option("--pool", help="Average the photos of each observation.")]
