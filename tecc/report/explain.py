"""`tecc.explain`, and the report that it gives."""

from __future__ import annotations

import html
import os
from collections.abc import Sequence
from typing import Any

from tecc.driver.module import best_variant
from tecc.driver.recipe import Design
from tecc.driver.targets import target_info
from tecc.errors import FileError, UnsupportedError
from tecc.export.files import checked_path, write_atomically
from tecc.report.contents import Contents
from tecc.report.page import page_of
from tecc.report.rebuild import Rebuilt
from tecc.report.roofs import roofs_of
from tecc.report.sources import codes_of_image
from tecc.report.study import Kernel, Study
from tecc.report.subjects import Subject, arguments, device_of, subject_of
from tecc.report.table import table_of
from tecc.report.timing import kernel_times
from tecc.runtime import opencl
from tecc.runtime.device import Device
from tecc.runtime.image import CpuImage, Image


class Report:
    """Print it for a table of the kernels. A notebook shows the page that `save` writes."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self.kernels: list[Kernel] = [x.kernel for own in contents.studies for x in own.entries]
        """In the order in which they run."""

    def __repr__(self) -> str:
        return table_of(self._contents)

    def _repr_html_(self) -> str:
        """In a frame, its styles and its script do not meet those of the notebook."""
        style = "width: 100%; height: 760px; border: 1px solid #8884"
        page = html.escape(page_of(self._contents))
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that needs no other file, and no network."""
        file = checked_path(path)
        write_atomically({file: [page_of(self._contents).encode()]})


def explain(subject: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Show what the compiler made of a module, a model or a jit function.

    Given the arguments of a call, it times each kernel too, and changes none of them. For a
    module of several functions, `function=` names the one that they are for.
    """
    return report_on(subject_of(subject, args, kwargs, "explain"))


def report_on(subject: Subject) -> Report:
    image = subject.module._image if subject.module else None
    try:
        target, designs = subject.designs()
    except (UnsupportedError, FileError) as error:
        assert image is not None
        lack = (
            f"There is no graph, schedule, loop IR, memory plan or time for each kernel, because "
            f"{error.problem}. For those, {error.remedy}."
        )
        machine = best_variant(image).cpu if isinstance(image, CpuImage) else "OpenCL"
        return Report(Contents(machine, [], image.signatures, codes_of_image(image), [lack]))
    is_gpu = target_info(target).is_gpu
    device = device_of(subject.values or (), is_gpu)
    studies = [_study(subject, x, design, target, device) for x, design in enumerate(designs)]
    notes = _differences(image, studies) if image else []
    if subject.values is None:
        return Report(Contents(target_info(target).cpu or "OpenCL", studies, notes=notes))
    machine = opencl.queue(device.device_id).name if is_gpu else target_info(target).cpu
    return Report(Contents(machine, studies, notes=notes, roofs=roofs_of(target, device)))


def _study(subject: Subject, number: int, design: Design, target: str, device: Device) -> Study:
    rebuilt = Rebuilt(design, target)
    named: Sequence[Any] = design.args
    if subject.module:
        named = subject.module._image.signatures[number].params
    titles = [x.name for x in named]
    if subject.values is None or number != subject.chosen:
        return Study(rebuilt, titles, None, None)
    args = arguments(design.args, subject.values, device)
    return Study(rebuilt, titles, args, kernel_times(rebuilt, args, device))


def _differences(image: Image, studies: Sequence[Study]) -> list[str]:
    """Names may differ from those in the cache, so the code is compared by its statements."""
    source = best_variant(image).source if isinstance(image, CpuImage) else image.source
    if len(studies) > 1 or source.count("\n") == studies[0].codes[0].text.count("\n"):
        return []
    return [
        "A new build gives other code than this module has, as happens after tuning. "
        "This report is about the new build."
    ]
