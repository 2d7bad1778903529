"""The controls and remedies."""

from divshift.config import Config
from divshift.errors import InputError, suggest
from divshift.stats.remedies.class_balanced import ClassBalanced
from divshift.stats.remedies.coral import Coral
from divshift.stats.remedies.group_dro import GroupDro
from divshift.stats.remedies.joint import Joint
from divshift.stats.remedies.logit_adjusted import LogitAdjusted
from divshift.stats.remedies.mix_corrected import MixCorrected
from divshift.stats.remedies.place_prior import WithPlacePrior
from divshift.stats.remedies.size_matched import SizeMatched
from divshift.stats.remedies.thinned import Thinned

_OF_THE_DATA = (SizeMatched(), Joint(), ClassBalanced(), Thinned())
_OF_THE_LOSS = (LogitAdjusted(), GroupDro(), Coral())
REMEDIES = {each.name: each for each in (*_OF_THE_DATA, *_OF_THE_LOSS, MixCorrected(), WithPlacePrior())}


def chosen_remedies(config: Config, has_places: bool = True) -> list[str]:
    """Unless they are named: all when heads are cheap, and otherwise those that train on no more photos."""
    chosen = config.study.remedies
    if not isinstance(chosen, list):
        chosen = [name for name, each in REMEDIES.items() if chosen or config.training.frozen or not each.trains]
    if unknown := [name for name in chosen if name not in REMEDIES]:
        raise InputError(f"study.remedies: there is no remedy {unknown[0]}. {suggest(unknown[0], REMEDIES)}")
    suited = (REMEDIES[name] for name in dict.fromkeys(chosen) if REMEDIES[name].suits(config.training))
    return [each.name for each in suited if has_places or not each.needs_places]
