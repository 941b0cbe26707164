"""A JSON Schema of the study file, for editors. It is made from the settings, so cannot drift."""

import ast
from inspect import cleandoc, getsource, ismethod
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from halengine.estimators.registry import ESTIMATORS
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
    models: list[type[Settings]] = [StudyFile, *ESTIMATORS]
    references, whole = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_AsWritten
    )
    definitions = whole["$defs"]
    study, *estimators = (definitions.pop(ref["$ref"].rpartition("/")[2]) for ref in references.values())
    definitions["Analysis"] = {
        "description": "One question, put to one outcome. Some keys belong to certain estimators only.",
        "type": "object",
        "additionalProperties": False,
        "properties": _merge([estimator["properties"] for estimator in estimators]),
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


def _merge(estimators: list[dict[str, JsonSchemaValue]]) -> dict[str, JsonSchemaValue]:
    """Each key that any estimator takes, with every value that any of them allows."""
    merged = {}
    for key in sorted({key for keys in estimators for key in keys}):
        forms = [keys[key] for keys in estimators if key in keys]
        values = [
            value for form in forms for value in form.get("enum", [form["const"]] if "const" in form else [])
        ]
        others = [
            {word: value for word, value in form.items() if word not in ("default", "description")}
            for form in forms
            if not {"enum", "const"} & form.keys()
        ]
        choices = [{"enum": list(dict.fromkeys(values))}] * bool(values)
        choices += [form for place, form in enumerate(others) if form not in others[:place]]
        described = next(
            ({"description": form["description"]} for form in forms if "description" in form), {}
        )
        merged[key] = (choices[0] if len(choices) == 1 else {"anyOf": choices}) | described
    return merged
