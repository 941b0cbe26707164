"""The report's sections, in order. Each yields its blocks, and none if it does not apply."""

from collections.abc import Callable, Iterator

from halengine.report.blocks import Block
from halengine.report.record import Record
from halengine.report.sections.assumptions import assumptions
from halengine.report.sections.calibration import calibration
from halengine.report.sections.controls import external_controls
from halengine.report.sections.curves import curves
from halengine.report.sections.estimates import estimates
from halengine.report.sections.external import external_data
from halengine.report.sections.findings import findings
from halengine.report.sections.fits import fits
from halengine.report.sections.history import history
from halengine.report.sections.methods import methods
from halengine.report.sections.overlap import overlap
from halengine.report.sections.people import people
from halengine.report.sections.periods import over_time
from halengine.report.sections.provenance import provenance
from halengine.report.sections.question import question
from halengine.report.sections.sensitivity import sensitivity

Sections = dict[str, Callable[[Record], Iterator[Block]]]

SECTIONS: Sections = {
    "Question and plan": question,
    "People": people,
    "Results": estimates,
    "Curves": curves,
    "Treatment over time": over_time,
    "External data": external_data,
    "External controls": external_controls,
    "Overlap and balance": overlap,
    "Diagnostics and calibration": calibration,
    "Sensitivity": sensitivity,
    "Refresh history": history,
    "Warnings and notes": findings,
    "Assumptions and limits": assumptions,
}
APPENDIX: Sections = {
    "Methods": methods,
    "Model checks": fits,
    "Provenance": provenance,
}
