package experiment

import (
	"maps"
	"strings"
)

// Schema returns the JSON Schema of experiment files. It comes from the keys
// that the parser reads, so the two can't drift apart.
func Schema() map[string]any {
	return titled("Twice experiment", tableSchema((&parser{e: &Experiment{}}).fileKeys()))
}

// LabSchema returns the JSON Schema of lab files.
func LabSchema() map[string]any { return titled("Twice lab", tableSchema(labKeys(""))) }

func titled(title string, schema map[string]any) map[string]any {
	schema["$schema"], schema["title"] = "http://json-schema.org/draft-07/schema#", title
	return schema
}

func object() map[string]any {
	return map[string]any{"type": "object", "properties": map[string]any{}, "additionalProperties": false}
}

func tableSchema[T any](keys []key[T]) map[string]any {
	root := object()
	for _, k := range keys {
		table := root
		words := strings.Split(k.pattern, ".")
		for i, w := range words {
			holder := table["properties"].(map[string]any)
			if w[0] == '*' {
				holder, w = table, "additionalProperties"
			}
			next, ok := holder[w].(map[string]any)
			if i == len(words)-1 {
				next = maps.Clone(k.schema)
				next["description"] = k.doc
			} else if !ok {
				next = object()
			}
			holder[w], table = next, next
		}
	}
	return root
}

// axisSchema lets a case's setting be a value, a list of values, or follow a variable.
func axisSchema(k key[Case]) map[string]any {
	table := typed("object") // an unquoted dotted name is nested tables
	if !strings.HasSuffix(k.pattern, "**") {
		table = object()
		table["properties"], table["required"] = map[string]any{"var": typed("string")}, []string{"var"}
	}
	return map[string]any{"anyOf": []any{k.schema, map[string]any{"type": "array", "items": k.schema, "minItems": 1}, table}}
}

func stepsSchema() map[string]any {
	table := tableSchema(stepKeys())
	table["required"] = []string{"run"}
	return listOf(valueType[Step]{schema: map[string]any{"anyOf": []any{typed("string"), table}}}).schema
}
