// Package study holds the experiments that ship inside the binary.
package study

import (
	"embed"
	"io/fs"
	"strings"
)

//go:embed files/*.toml
var files embed.FS

// Demo is the study that 'twice demo' runs.
const Demo = "demo"

// Names lists the studies.
func Names() []string {
	paths, _ := fs.Glob(files, "files/*.toml")
	var names []string
	for _, p := range paths {
		names = append(names, strings.TrimSuffix(strings.TrimPrefix(p, "files/"), ".toml"))
	}
	return names
}

// Text returns a study's file.
func Text(name string) ([]byte, bool) {
	text, err := files.ReadFile("files/" + strings.ToLower(name) + ".toml")
	return text, err == nil
}
