// Package internal holds the test of the order in which its folders may import each other.
package internal

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A folder may import those before it. See docs/architecture.md.
var stages = []string{"base", "packet", "experiment", "plan", "results", "lab", "trial", "summary", "report", "command", "cli", "testenv"}

func TestImportsFlowOneWay(t *testing.T) {
	seen := map[string]bool{}
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "porttest") {
			return err
		}
		from, _, _ := strings.Cut(path, "/")
		if seen[from] = true; !slices.Contains(stages, from) {
			t.Errorf("%s is in no stage", path)
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, own := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "twice/internal/")
			to, _, _ := strings.Cut(imported, "/")
			// Every report is computed from the results folder alone.
			reachesHosts := (from == "summary" || from == "report") && (to == "lab" || to == "trial")
			if own && (slices.Index(stages, to) > slices.Index(stages, from) || reachesHosts) {
				t.Errorf("%s imports %s", path, imported)
			}
		}
		return nil
	})
	if err != nil || len(seen) != len(stages) {
		t.Errorf("read the stages %v, want %v: %v", seen, stages, err)
	}
}
