"""Whatever an operator does, in whatever order, the right release is current and the right ones are kept."""

import random
import shutil
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import divshift
from divshift import InputError, commands
from divshift.store import Store
from divshift.synthetic.photos import draw_flower
from tests.inputs import observation, says, write_inputs
from tests.months import publish

pytestmark = pytest.mark.slow
MONTHS = {20261027: 40, 20261127: 44, 20261227: 20, 20270127: 48}  # The third has lost half of its rows.
FILE = "file"


@pytest.fixture(scope="module")
def built(spark, tmp_path_factory):
    """A store that holds each month's release with its photos, and that of an audited file."""
    folder = tmp_path_factory.mktemp("history")
    for photo_id in range(max(MONTHS.values())):
        (path := folder / f"bucket/photos/{photo_id}/small.jpg").parent.mkdir(parents=True)
        path.write_bytes(draw_flower(photo_id, 0, 16, np.random.default_rng(0)))
    config = write_inputs(folder, [observation(0)], config='source.photos = "bucket"\n')
    names = {}
    for date, size in MONTHS.items():
        write_inputs(folder / f"{date}", [observation(number) for number in range(size)])
        publish(folder / f"{date}/dump", folder / f"dumps-{date}", date)
        names[date] = commands.build(config, folder / "store", dump_of(folder, date)).name
        commands.photos(folder / "store")
    records = {"scientificName": "Puma concolor", "latitude": [36.1, 36.2, 36.3], "longitude": [-121.1, -121.5, -121.9]}
    pl.DataFrame(records).write_csv(folder / "records.csv")
    names[FILE] = commands.audit(folder / "records.csv", folder / "store").benchmark.release.name
    return SimpleNamespace(folder=folder, config=config, names=names)


def dump_of(folder, date):
    return [f"source.dump={folder}/dumps-{date}/inaturalist-open-data-*.tar.gz"]


@dataclass
class Model:
    """What should be so. Releases go by their months."""

    there: set = field(default_factory=set)
    published: list = field(default_factory=list)
    rolled_back: set = field(default_factory=set)
    current: object = None

    def publish(self, month, displaced=()):
        if month != self.current:
            self.rolled_back = self.rolled_back - {month} | set(displaced)
            self.published = [each for each in self.history if each not in (month, *displaced)] + [month]
            self.current = month

    @property
    def history(self):
        return [each for each in self.published if each in self.there]

    def refresh(self, month):
        self.there.add(month)
        months = [each for each in self.history if each != FILE]
        has_collapsed = months and MONTHS[month] < MONTHS[months[-1]]
        if month not in self.rolled_back and not has_collapsed:
            self.publish(month)

    def audit(self):
        self.there.add(FILE)
        if self.current is None:
            self.publish(FILE)

    def choose(self, month):
        order = [*MONTHS, FILE]
        later = [each for each in self.history if order.index(each) > order.index(month)]
        self.publish(month, self.history[self.history.index(month) + 1 :] if month in self.history else later)

    def prune(self, keep):
        months = sorted(self.there - {FILE}, reverse=True)
        published = [each for each in reversed(self.history) if each != FILE]
        wanted = [*published, *(each for each in months if each not in published)][:keep]
        newer = [each for each in months if self.current != FILE and each > self.current]
        self.there &= {*wanted, *newer, self.current, FILE}


@pytest.mark.parametrize("seed", range(8))
def test_any_sequence_of_commands_agrees_with_a_model(seed, built, tmp_path):
    chance, model, store = random.Random(seed), Model(), tmp_path / "store"
    months = iter(MONTHS)
    month, done = next(months), []

    def bring(key):
        """As if it had just been built."""
        name = built.names[key]
        for part in (f"releases/{name}", f"audits/{name}", "photos", *(["cache/shards"] * (key != FILE))):
            if (built.folder / "store" / part).exists():
                shutil.copytree(built.folder / "store" / part, store / part, dirs_exist_ok=True)

    for _ in range(14):
        step = chance.choice(["next month", "refresh", "refresh", "audit", "promote", "rollback", "damage", "prune"])
        done.append(step)
        if step in ("next month", "refresh"):
            month = next(months, month) if step == "next month" else month
            bring(month)
            try:
                commands.refresh(built.config, store, dump_of(built.folder, month))
            except InputError as refusal:
                assert "its release is held" in str(refusal)
            model.refresh(month)
        elif step == "audit":
            bring(FILE)
            commands.audit(built.folder / "records.csv", store)
            model.audit()
        elif step == "promote" and (choices := sorted(model.there - {FILE})):
            commands.promote(built.names[chosen := chance.choice(choices)], store, without_photos=True)
            model.choose(chosen)
        elif step == "rollback" and (earlier := [each for each in model.history if each != model.current]):
            commands.rollback(store)
            model.choose(earlier[-1])
        elif step == "damage" and model.current in model.there:
            lost = chance.choice([None, model.current])
            (store / (f"releases/{built.names[lost]}/manifest.json" if lost else "current.json")).write_text("{")
            commands.verify(store, repair=True)
            model.there.discard(lost)
        elif step == "prune" and model.current in model.there:
            commands.prune(store, keep := chance.randint(1, 3))
            model.prune(keep)
        assert Store(store).pointer().release == built.names.get(model.current), done
        assert set(Store(store).release_names()) == {built.names[each] for each in model.there}, done
        if step == "prune" and model.current in model.there - {FILE}:
            assert divshift.open(store).frame("SELECT count(*) FROM downloads").item() >= MONTHS[model.current]


def test_a_gate_looks_past_an_audited_file_that_was_made_current(built, cli, tmp_path):
    store = shutil.copytree(built.folder / "store", tmp_path / "store")
    assert divshift.open(store).release.name == built.names[20270127]
    commands.rollback(store, built.names[20261127])
    commands.promote(built.names[FILE], store, without_photos=True)
    dumps = publish(built.folder / "20261227/dump", tmp_path / "dumps", 20270227)
    said = cli("refresh", built.config, dumps, "--store", store, code=2).err
    assert says(said, "observations fell from 44 to 20")
    assert built.names[20261127] in commands.prune(store, keep=1).kept
    assert divshift.open(store).frame("SELECT count(*) FROM downloads").item() == 44


def test_with_its_history_lost_refresh_waits_for_an_operator(built, cli, tmp_path):
    store = shutil.copytree(built.folder / "store", tmp_path / "store")
    refresh = ["refresh", built.config, f"--set={dump_of(built.folder, 20270127)[0]}", "--store", store]
    (store / "current.json").unlink()
    assert "it is missing" in cli(*refresh, code=2).err
    (store / "catalog/current.json").write_text("{")
    cli("verify", "--repair", "--store", store, code=1)
    assert "Choose one with `divshift promote" in cli(*refresh, code=2).err
    commands.promote(built.names[20270127], store)
    assert len(commands.prune(store, keep=4).kept) == len(built.names)
