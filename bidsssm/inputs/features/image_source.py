"""Features that come from images: voxels, or regions of an atlas or of each person's own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.core.features import (
    LABELLED,
    REALIGNED_SUFFIXES,
    AtlasRecipe,
    ImageRecipe,
    Recipe,
    RegionFeatures,
    TemplateRecipe,
    VoxelFeatures,
    VoxelRecipe,
)
from bidsssm.core.spaces import Atlas
from bidsssm.images.alignment import Normalise, with_template
from bidsssm.images.atlases import aal95, atlas_of
from bidsssm.images.frames import (
    Window,
    chosen_window,
    is_other_phase,
    sidecar_frames,
    stated_window,
)
from bidsssm.images.nifti import Header, read_header
from bidsssm.images.preparation import PreparationStep, SampleAtlas, SampleVoxels, ScanJob, Smooth
from bidsssm.inputs.datasets import Inputs
from bidsssm.inputs.features.compatibility import (
    attenuation_fault,
    can_be_normalised,
    doubts_about,
    is_normalised_for,
    shared_description,
    shared_entities,
    technique_notes,
    timing_fault,
    units_of,
)
from bidsssm.inputs.features.feature_set import Doubts, FeatureSet, chosen_names, counterparts
from bidsssm.inputs.features.smoothness import USUAL_FWHM, Smoothness
from bidsssm.inputs.features.templates import starting_point
from bidsssm.inputs.files import BidsFile
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.regions import load_atlas

_STEADY_MINUTES = 20  # after the injection, from which on any frames will do
_TISSUE_MAPS = ("probseg", "probability")  # in which zero is a value


def _median(windows: list[Window]) -> Window:
    start, end = np.median(windows, axis=0).round().tolist()
    return start, max(end, start + 1)


def _sampling(recipe: ImageRecipe) -> tuple[PreparationStep, ...]:
    """The last step, unless each person has their own regions."""
    if isinstance(recipe, AtlasRecipe):
        return (SampleAtlas(recipe.grid, cast(Atlas, atlas_of(recipe)), recipe.columns),)
    return (
        (SampleVoxels(recipe.grid, recipe.zero_is_measured),)
        if isinstance(recipe, VoxelRecipe)
        else ()
    )


@dataclass
class ImageSource:
    """Only `recipe` needs the settings, so a model's recipe comes with none."""

    name: str
    settings: VoxelFeatures | RegionFeatures | None
    files: dict[Key, BidsFile]
    inputs: Inputs
    refused: dict[Key, str] = field(default_factory=dict)
    headers: dict[Key, Header] = field(default_factory=dict)
    smoothness: dict[Key, Smoothness] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def check(self, problems: Problems) -> None:
        for key, file in self.files.items():
            with problems.collect():
                self.headers[key] = read_header(file.image)
                self.smoothness[key] = Smoothness.of(file, self.inputs)
                if (count := self.headers[key].frames) > 1:
                    sidecar_frames(self.inputs.sidecar(file), count, file.path)

    def keys(self) -> list[Key]:
        return list(self.files)

    def has(self, keys: Sequence[Key]) -> list[bool]:
        return [own is not None for own in counterparts(keys, self.files, self.name)]

    def recipe(self, deriving: Sequence[Key]) -> VoxelRecipe | AtlasRecipe:
        settings, where = self.settings, f"features.{self.name}"
        assert settings is not None
        keys = filter(None, counterparts(deriving, self.files, where))
        grid = Counter(self.headers[key].grid for key in keys).most_common(1)[0][0]
        prepared: dict[str, Any] = dict(self.preparation(deriving)) | {"grid": grid}
        realign = settings.realign
        if realign is None:
            realign = prepared["entities"]["suffix"] in REALIGNED_SUFFIXES
        if is_native := all(map(can_be_normalised, self.files.values())):
            prepared |= self._for_native(prepared, where)
        elif settings.template:
            self.notes.append("`template` has no effect on scans that are already normalised.")
        images = TemplateRecipe(
            **prepared, realign=realign, from_native=is_native, learns_template=realign or is_native
        )
        if isinstance(settings, VoxelFeatures):
            return VoxelRecipe(**dict(images))
        if settings.uses_aal and not images.in_mni:
            cause = f"aal95 is in adult MNI space, and the scans are in {images.space}"
            raise refusal(where, cause, "Give an `atlas` in the scans' space.")
        names = Path(settings.names) if settings.names else None
        own = (
            None
            if settings.uses_aal
            else load_atlas(Path(settings.atlas or ""), names, images.space or "")
        )
        columns = chosen_names((own or aal95()).regions, settings, where)
        images = images.changed(columns=columns, normalise_by=settings.normalise_by)
        return AtlasRecipe(**dict(images), atlas=own or "aal95")

    def _for_native(self, prepared: dict[str, Any], where: str) -> dict[str, Any]:
        """The fields of a recipe whose scans are those that it will have normalised."""
        assert self.settings is not None
        wanted = USUAL_FWHM if self.settings.smooth_fwhm is None else self.settings.smooth_fwhm
        total = max(wanted, min(fwhm or 0 for fwhm in prepared["prior_fwhm"]))
        return starting_point(where, self.settings.template, prepared["tracer"]) | {
            "entities": prepared["entities"] | {"desc": "preproc"},
            "smooth_fwhm": wanted,
            "total_fwhm": total,
            "prior_fwhm": (total,),
            "blurs_edge": False,
        }

    def preparation(self, deriving: Sequence[Key]) -> ImageRecipe:
        """What kind of image these are, and how they are averaged and smoothed."""
        settings, where = self.settings, f"features.{self.name}"
        assert settings is not None
        keys = list(filter(None, counterparts(deriving, self.files, where)))
        entities, self.notes = shared_entities(where, list(self.files.values()), self.inputs)
        files = [self.files[key] for key in keys]
        dynamic = {
            self.files[key].path: sidecar_frames(
                self.inputs.sidecar(self.files[key]), frames, self.files[key].path
            )
            for key in keys
            if (frames := self.headers[key].frames) > 1
        }
        window, notes = chosen_window(settings.window, dynamic, where)
        self.notes += notes + technique_notes(files, self.inputs)
        timed = [own for f in files if (own := stated_window(self.inputs.sidecar(f), f.path))]
        is_tissue = entities["suffix"] in _TISSUE_MAPS
        came_smoothed = any(
            self.smoothness[key].fwhm or self.smoothness[key].described_as_smoothed for key in keys
        )
        already = sorted({self.smoothness[key].fwhm for key in keys}, key=lambda x: (x is None, x))
        wanted = settings.smooth_fwhm
        if wanted is None:
            wanted = USUAL_FWHM if all(map(can_be_normalised, files)) else 0
        if len(already) > 1 and wanted < max(fwhm or 0 for fwhm in already):
            stated = listing("unknown" if fwhm is None else f"{fwhm:g} mm" for fwhm in already)
            self.notes.append(f"The scans were smoothed differently: {stated}.")
        return ImageRecipe(
            name=self.name,
            space=entities.pop("space") or None,
            tracer=entities.pop("tracer") or None,
            entities=entities,
            datatype=self.files[keys[0]].entities.get("datatype"),
            units=units_of(files, self.inputs),
            described=shared_description(where, list(self.files.values()), self.inputs),
            window=window,
            static_window=_median(timed) if timed and window is None else None,
            zero_is_measured=is_tissue,
            blurs_edge=is_tissue or came_smoothed,
            prior_fwhm=tuple(already),
            smooth_fwhm=settings.smooth_fwhm or 0,
            total_fwhm=max(settings.smooth_fwhm or 0, min(fwhm or 0 for fwhm in already)),
        )

    def gather(self, recipe: ImageRecipe, keys: Sequence[Key]) -> FeatureSet:
        own, problems = counterparts(keys, self.files, self.name), Problems()
        jobs: dict[Key | None, ScanJob] = {}
        sampling = _sampling(recipe)
        for key in dict.fromkeys(filter(None, own)):
            with problems.collect():
                path, smoothness = self.files[key].path, self.smoothness[key]
                is_native = is_normalised_for(self.files[key], recipe)
                if is_native and (fault := attenuation_fault(self.files[key], self.inputs)):
                    raise refusal(path, fault, "Choose it with --select, or exclude the scan.")
                if not is_native and (fault := smoothness.fault(recipe)):
                    remedy = "State its SmoothingFWHM, raise `smooth_fwhm`, or exclude the scan."
                    raise refusal(path, fault, remedy)
                if self.headers[key].frames == 1 and (
                    fault := timing_fault(self.files[key], recipe, self.inputs)
                ):
                    remedy = "Correct its frame times or InjectionStart, or exclude the scan."
                    raise refusal(path, fault, remedy)
                jobs[key] = self._job(recipe, key, sampling)
        problems.raise_any()
        return FeatureSet(
            cast(Recipe, recipe),
            [self._uri(key) if key else None for key in own],
            [jobs.get(key) for key in own],
            totals=self.table_totals(recipe, keys),
            remarks=tuple(self.notes),
            doubts=[Doubts(key, self._doubts(recipe, key)) if key else None for key in own],
        )

    def _uri(self, key: Key) -> str:
        """bidsssm-score keeps no copy of a scan, and names it by its digest."""
        return str(self.inputs.sidecar(self.files[key]).get("StandsFor") or self.files[key].uri)

    def _job(self, recipe: ImageRecipe, key: Key, sampling: tuple[PreparationStep, ...]) -> ScanJob:
        is_native = is_normalised_for(self.files[key], recipe)
        fwhm = self.smoothness[key].lacking(recipe, is_native=is_native)
        job = ScanJob(
            participant=key[0],
            image=self.files[key].image,
            grid=self.headers[key].grid,
            frame_weights=self._frame_weights(recipe, key),
            zero_is_measured=recipe.zero_is_measured,
            steps=(Smooth(fwhm, recipe.blurs_edge), *sampling),
            corrects_motion=is_native,
        )
        if not isinstance(recipe, TemplateRecipe):
            return job
        if is_native and recipe.template:
            job = replace(job, steps=(Normalise(recipe.template, recipe.grid, fwhm), *sampling))
        return with_template(job, recipe)

    def table_totals(self, recipe: ImageRecipe, keys: Sequence[Key]) -> pd.DataFrame:
        column = recipe.normalise_by
        from_table = column and column != LABELLED
        return pd.DataFrame(
            {column: self.inputs.facts.numbers(column, keys)} if from_table and column else {}
        )

    def _frame_weights(self, recipe: ImageRecipe, key: Key) -> tuple[float, ...]:
        file, count = self.files[key], self.headers[key].frames
        if count == 1:
            return (1,)
        frames = sidecar_frames(self.inputs.sidecar(file), count, file.path)
        window, span = recipe.window or recipe.static_window, frames.from_injection().span
        if is_normalised_for(file, recipe) and not recipe.window:
            # Clinics' uptake times vary, so a late scan counts whole, as a static one would.
            is_untimed = (
                "InjectionStart" not in self.inputs.sidecar(file) and span[1] - span[0] <= 30
            )
            is_late = span[0] >= _STEADY_MINUTES and not (window and is_other_phase(span, window))
            if (is_untimed or is_late) and not (
                window and frames.on_clock_of(recipe).covers(window)
            ):
                return tuple(frames.from_injection().weights(span, file.path).tolist())
        if window is None:
            cause = "is dynamic, and the pattern is of static scans whose time window is unknown"
            remedy = "Say which minutes those scans covered, with --window START END or `window`."
            raise refusal(file.path, cause, remedy, ExitCode.USAGE)
        return tuple(frames.on_clock_of(recipe).weights(window, file.path).tolist())

    def _doubts(self, recipe: ImageRecipe, key: Key) -> list[str]:
        doubts = doubts_about(self.files[key], recipe, self.inputs)
        file = self.files[key]
        is_untimed = not stated_window(self.inputs.sidecar(file), file.path)
        if recipe.window and self.headers[key].frames == 1 and is_untimed:
            doubts.append("A static image is taken to be the average over the time window")
        smoothing = "" if is_normalised_for(file, recipe) else self.smoothness[key].doubt(recipe)
        more = [smoothing, self.headers[key].doubt]
        return [*doubts, *filter(None, more)]
