"""The report's sections, in order. Each yields its blocks, and none if it does not apply."""

from collections.abc import Callable, Iterator

from halengine.report.blocks import Block
from halengine.report.record import Record
from halengine.report.sections.assumptions import assumptions
from halengine.report.sections.curves import curves
from halengine.report.sections.estimates import estimates
from halengine.report.sections.external import external_data
from halengine.report.sections.fits import findings, fits
from halengine.report.sections.history import history
from halengine.report.sections.methods import methods
from halengine.report.sections.overlap import overlap
from halengine.report.sections.people import people
from halengine.report.sections.provenance import provenance
from halengine.report.sections.question import question
from halengine.report.sections.sensitivity import sensitivity

SECTIONS: dict[str, Callable[[Record], Iterator[Block]]] = {
    "Question and plan": question,
    "People": people,
    "Results": estimates,
    "Curves": curves,
    "External data": external_data,
    "Overlap and balance": overlap,
    "Sensitivity": sensitivity,
    "Model checks": fits,
    "Refresh history": history,
    "Warnings and notes": findings,
    "Methods": methods,
    "Assumptions and limits": assumptions,
    "Provenance": provenance,
}
