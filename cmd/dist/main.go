// Dist writes what ships beside the binary into a folder: manual pages, shell
// completions, and the JSON Schemas of experiment and lab files.
package main

import (
	"encoding/json"
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra/doc"

	"twice/internal/base/version"
	"twice/internal/cli"
	"twice/internal/experiment"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: dist DIR")
	}
	if err := write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(dir string) error {
	for _, sub := range []string{"man", "completions", "schema"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o777); err != nil {
			return err
		}
	}
	schema := func(name string, s map[string]any) error {
		text, err := json.MarshalIndent(s, "", "  ")
		return errors.Join(err, os.WriteFile(filepath.Join(dir, "schema", name), append(text, '\n'), 0o666))
	}
	root := cli.Root()
	root.DisableAutoGenTag = true
	return errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "Twice " + version.Version, Manual: "Twice"}, filepath.Join(dir, "man")),
		root.GenBashCompletionFileV2(filepath.Join(dir, "completions", "twice.bash"), true),
		root.GenZshCompletionFile(filepath.Join(dir, "completions", "_twice")),
		root.GenFishCompletionFile(filepath.Join(dir, "completions", "twice.fish"), true),
		schema("experiment.json", experiment.Schema()),
		schema("lab.json", experiment.LabSchema()),
	)
}
