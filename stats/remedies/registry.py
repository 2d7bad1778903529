"""The controls and remedies."""

from divshift.config import Config
from divshift.errors import InputError, suggest
from divshift.stats.remedies.class_balanced import ClassBalanced
from divshift.stats.remedies.joint import Joint
from divshift.stats.remedies.mix_corrected import MixCorrected
from divshift.stats.remedies.place_prior import WithPlacePrior
from divshift.stats.remedies.size_matched import SizeMatched
from divshift.stats.remedies.thinned import Thinned

REMEDIES = {
    each.name: each for each in (SizeMatched(), Joint(), ClassBalanced(), Thinned(), MixCorrected(), WithPlacePrior())
}


def chosen_remedies(config: Config) -> list[str]:
    """Unless they are named: all when heads are cheap, and otherwise those that train on no more photos."""
    chosen = config.study.remedies
    if not isinstance(chosen, list):
        chosen = [name for name, each in REMEDIES.items() if chosen or config.training.frozen or not each.trains]
    if unknown := [name for name in chosen if name not in REMEDIES]:
        raise InputError(f"study.remedies: there is no remedy {unknown[0]}. {suggest(unknown[0], REMEDIES)}")
    return [name for name in dict.fromkeys(chosen) if REMEDIES[name].suits(config.training)]
