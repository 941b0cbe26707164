"""A JSON Schema of the study file, for editors. It is made from the settings, so cannot drift."""

import ast
from inspect import cleandoc, getsource, ismethod
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from halengine.estimation.catalogue import choices
from halengine.estimation.support import AXES
from halengine.spec.analysis import AnalysisKeys
from halengine.spec.base import Settings, listed
from halengine.spec.sources import StudyFile


class _AsWritten(GenerateJsonSchema):
    """Describes what a user may write, short forms included."""

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        long_form, convert = super().function_before_schema(schema), schema["function"]["function"]
        if ismethod(convert):
            return long_form
        return {
            "anyOf": [long_form, long_form["items"] if convert is listed else {"type": ["string", "array"]}]
        }

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().model_schema(schema)
        for model in reversed(schema["cls"].__mro__):
            for key, text in _docstrings(model).items() if issubclass(model, Settings) else ():
                described["properties"].get(key, {})["description"] = text
        return described

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # TOML has no null.

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}

    def is_instance_schema(self, schema: Any) -> JsonSchemaValue:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema() -> dict[str, Any]:
    models: list[type[Settings]] = [StudyFile, AnalysisKeys]
    references, whole = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_AsWritten
    )
    definitions = whole["$defs"]
    study, keys = (definitions.pop(ref["$ref"].rpartition("/")[2]) for ref in references.values())
    for axis in AXES[1:]:
        keys["properties"][axis] |= {"enum": list(choices(axis))}
    definitions["Analysis"] = {
        name: value for name, value in keys.items() if name not in ("required", "title")
    }
    analysis = {"$ref": "#/$defs/Analysis"}
    study["properties"]["analyses"] = {"anyOf": [{"type": "array", "items": analysis}, analysis]}
    return {
        "$schema": _AsWritten.schema_dialect,
        **study,
        "title": "halengine study file",
        "$defs": definitions,
    }


def _docstrings(model: type) -> dict[str, str]:
    """The text under each field. Pydantic could gather it, but at every import, which slows all commands."""
    (definition,) = ast.parse(getsource(model)).body
    texts = {}
    for pair in pairwise(getattr(definition, "body", ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                texts[key] = cleandoc(text)
    return texts
