"""The controls and remedies."""

from divshift.config import StudyConfig, Training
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


def chosen_remedies(study: StudyConfig, training: Training, has_places: bool = True) -> list[str]:
    """Name the remedies to try.

    Unless the config lists them, a frozen model gets all, and any other gets those that train no further model.
    """
    if isinstance(study.remedies, list):
        chosen = study.remedies
    elif study.remedies == "all" or training.frozen:
        chosen = list(REMEDIES)
    else:
        chosen = [name for name, each in REMEDIES.items() if not each.trains]
    if unknown := [name for name in chosen if name not in REMEDIES]:
        raise InputError(f"study.remedies: there is no remedy {unknown[0]}. {suggest(unknown[0], REMEDIES)}")
    suited = (REMEDIES[name] for name in dict.fromkeys(chosen) if REMEDIES[name].suits(training))
    return [each.name for each in suited if has_places or not each.needs_places]
