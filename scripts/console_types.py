"""Prints the console's TypeScript types for the API's shapes, which src/api/core/schemas.json declares."""

import json
from pathlib import Path
from typing import Any

SCHEMAS = Path(__file__).resolve().parents[1] / "src/api/core/schemas.json"
SCALARS = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
Schema = dict[str, Any]


def object_type(schema: Schema) -> str:
    if "properties" not in schema:
        return f"Record<string, {type_of(schema.get('additionalProperties', {}))}>"
    required = schema.get("required", [])
    members = (
        f"{json.dumps(name)}{'' if name in required else '?'}: {type_of(member)}"
        for name, member in schema["properties"].items()
    )
    return "{ " + "; ".join(members) + " }"


def type_of(schema: Schema) -> str:
    if "$ref" in schema:
        return str(schema["$ref"]).rsplit("/", 1)[1]
    if "anyOf" in schema:
        return " | ".join(map(type_of, schema["anyOf"]))
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    kind = schema.get("type")
    if isinstance(kind, list):
        return " | ".join(type_of(schema | {"type": one}) for one in kind)
    if kind == "array":
        return f"({type_of(schema.get('items', {}))})[]"
    return object_type(schema) if kind == "object" else SCALARS[kind] if kind else "unknown"


def main() -> None:
    print("export interface Page<T> { data: T[]; next_cursor: string | null }")
    for name, schema in json.loads(SCHEMAS.read_text()).items():
        print(f"export type {name} = {type_of(schema)};")


if __name__ == "__main__":
    main()
