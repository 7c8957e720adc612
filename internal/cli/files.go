package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"twice/internal/base/textfile"
	"twice/internal/results/foreign"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// overwritten returns the input that writing to path would destroy, or "".
func overwritten(path string, inputs []string) string {
	target, err := os.Stat(path)
	if err != nil {
		return ""
	}
	for _, input := range inputs {
		if info, err := os.Stat(input); err == nil && os.SameFile(info, target) {
			return input
		}
	}
	return ""
}

// readInput returns the cleaned text of a file, or of standard input for "-".
func readInput(cmd *cobra.Command, path string) ([]byte, error) {
	data, err := readRaw(cmd, path, foreign.MaxFile)
	return textfile.Clean(data), err
}

// readRaw is readInput for what may be no text.
func readRaw(cmd *cobra.Command, path string, limit int64) ([]byte, error) {
	if path != "-" {
		return textfile.ReadRaw(path, limit)
	}
	return textfile.ReadFrom("<stdin>", cmd.InOrStdin(), limit)
}

// freeName numbers a file's name until nothing has it.
func freeName(stem, ending string) string {
	for n, path := 2, stem+ending; ; n, path = n+1, fmt.Sprintf("%s-%d%s", stem, n, ending) {
		if _, err := os.Lstat(path); err != nil {
			return path
		}
	}
}
