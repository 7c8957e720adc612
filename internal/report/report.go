// Package report shows a summary to people and to other programs. In every
// format a number keeps its limit and its doubts, and users' text stays text.
package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/summary"
)

// Formats lists what Write can write.
var Formats = []string{"text", "json", "html", "markdown", "csv", "benchstat", "gnuplot", "junit"}

// Write writes s in one of Formats.
func Write(w io.Writer, format string, s *summary.Summary) error {
	// The buffer keeps the first error, so the formats need not check each write.
	out := bufio.NewWriter(w)
	var err error
	switch format {
	case "text":
		writeText(out, screenOf(w), s)
		writePaths(out, s.Dir)
	case "json":
		enc := json.NewEncoder(out)
		enc.SetIndent("", "  ")
		enc.SetEscapeHTML(false)
		err = enc.Encode(s)
	case "html":
		err = writeHTML(out, s)
	case "markdown":
		writeMarkdown(out, s)
	case "csv":
		err = writeCSV(out, s)
	case "benchstat":
		writeBenchstat(out, s)
	case "gnuplot":
		writeGnuplot(out, s)
	case "junit":
		err = writeJUnit(out, s)
	default:
		return fault.Inputf("no format %q; choose one of %s", format, strings.Join(Formats, ", "))
	}
	if err != nil {
		return err
	}
	return out.Flush()
}

const pageFile = "report.html"

// writePaths says where the results are. A run that was killed has left no page.
func writePaths(w io.Writer, dir string) {
	if dir == "" {
		return
	}
	fmt.Fprintln(w, "\nResults:", wording.Printable(dir))
	page := filepath.Join(dir, pageFile)
	if _, err := os.Stat(page); err == nil {
		fmt.Fprintln(w, "Charts: ", wording.Printable(page))
	}
}

// Save writes report.html into the summary's results folder.
func Save(s *summary.Summary) error {
	if s.Dir == "" {
		return errors.New("no results folder to hold report.html")
	}
	var page bytes.Buffer
	if err := writeHTML(&page, s); err != nil {
		return err
	}
	folder := results.Folder{Dir: s.Dir}
	return folder.WriteFile(pageFile, page.Bytes())
}
