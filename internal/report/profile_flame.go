package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strconv"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/base/wording"
	"twice/internal/report/flame"
	"twice/internal/results/profile"
)

// FlameFormats lists what a Flame can write.
var FlameFormats = []string{"svg", "html", "text", "json", "folded", "pprof"}

// Flame shows another tool's profile, or the change between two.
type Flame struct {
	Title         string
	Before, After *profile.File // Before may be nil
	scaled        profile.Stacks
}

// NewFlame scales before, which may be nil, to the samples of after: such files
// don't say how many packets they saw, so only shares can be compared.
func NewFlame(before, after *profile.File) (*Flame, error) {
	f := &Flame{Title: filepath.Base(after.Name), Before: before, After: after}
	if before == nil {
		return f, nil
	}
	if first := filepath.Base(before.Name); first != f.Title {
		f.Title += " against " + first
	} else {
		f.Title = after.Name + " against " + before.Name
	}
	switch a, b := before.Stacks.Total(), after.Stacks.Total(); {
	case a > 0 && b > 0:
		f.scaled = before.Stacks.Scaled(b / a)
	case a > 0 || b > 0:
		return nil, fault.Inputf("%s and %s: only one has stacks, so they can't be subtracted; draw each by itself", before.Name, after.Name)
	}
	return f, nil
}

// Write writes one of FlameFormats.
func (f *Flame) Write(w io.Writer, format string) error {
	switch stacksOnly := format == "svg" || format == "folded" || format == "pprof"; {
	case stacksOnly && len(f.After.Stacks) == 0:
		return fault.Inputf("%s: has histograms but no stacks, so there is no %s; ask for html, text or json", f.After.Name, format)
	case stacksOnly && format != "svg" && f.Before != nil:
		return fault.Inputf("%s can't hold a difference; give one file, or ask for svg or html", format)
	}
	out := bufio.NewWriter(w)
	graph := flame.Graph{Title: wording.Printable(f.Title), Unit: "samples", Stacks: f.After.Stacks, Before: f.scaled}
	var err error
	switch format {
	case "svg":
		out.Write(graph.SVG())
	case "folded":
		out.Write(f.After.Stacks.Folded())
	case "pprof":
		err = f.After.Stacks.WritePprof(out, cmp.Or(f.After.Event, "samples"), "count")
	case "json":
		err = textfile.WriteJSON(out, f.result())
	case "html":
		var b pageBuilder
		b.add("", FlameGraph(graph))
		for _, t := range f.tables(40) {
			b.add(t.Title, b.table(t, false))
		}
		err = cmp.Or(b.err, Page(out, f.Title, b.sections...))
	default:
		sc := screenOf(w)
		fmt.Fprintln(out, wording.Printable(f.Title))
		for _, t := range f.tables(15) {
			sc.table(out, t)
		}
	}
	return cmp.Or(err, out.Flush())
}

type flameResult struct {
	Name       string              `json:"name"`
	Kind       string              `json:"kind"`
	Event      string              `json:"event,omitempty"`
	Entries    int                 `json:"entries"`
	Declared   float64             `json:"declared_samples,omitempty"`
	Samples    float64             `json:"samples"`
	Functions  []flameFunction     `json:"functions"`
	Histograms []profile.Histogram `json:"histograms,omitempty"`
	Warnings   []string            `json:"warnings,omitempty"`
	// Versus describes the first of two files, but its functions are the changes.
	Versus *flameResult `json:"versus_baseline,omitempty"`
}

type flameFunction struct {
	Name    string  `json:"name"`
	Samples float64 `json:"samples"`
}

func describe(file *profile.File, functions []profile.Function) *flameResult {
	r := &flameResult{Name: file.Name, Kind: file.Format, Event: file.Event, Entries: file.Entries, Declared: file.Declared,
		Samples: file.Stacks.Total(), Functions: []flameFunction{}, Histograms: file.Histograms, Warnings: file.Warnings}
	for _, fn := range functions {
		r.Functions = append(r.Functions, flameFunction{fn.Name, fn.Weight})
	}
	return r
}

func (f *Flame) result() *flameResult {
	r := describe(f.After, f.After.Stacks.Functions())
	if f.Before != nil {
		r.Versus = describe(f.Before, f.changes())
	}
	return r
}

// changes leaves out what is only the rounding of the scale.
func (f *Flame) changes() []profile.Function {
	least := 1e-12 * f.After.Stacks.Total()
	return slices.DeleteFunc(profile.Change(f.scaled, f.After.Stacks), func(fn profile.Function) bool { return math.Abs(fn.Weight) < least })
}

func (f *Flame) tables(most int) []table {
	total := f.After.Stacks.Total()
	t := table{Title: "Own samples, of " + flame.Number(total), Columns: []column{left("function"), right("samples"), right("share")}}
	list := f.After.Stacks.Functions()
	list = list[:min(most, len(list))]
	samples, share := flame.Number, "%.2f%%"
	if f.Before != nil {
		t.Title, t.Columns[2].Head = "Change of own samples", "points of share"
		t.Legend = fmt.Sprintf("The first file's %s samples are scaled to the second's %s.", flame.Number(f.Before.Stacks.Total()), flame.Number(total))
		if a, b := f.Before.Event, f.After.Event; a != b && a != "" && b != "" {
			t.Legend += " They sampled different events: " + wording.Printable(a) + " and " + wording.Printable(b) + "."
		}
		if list, samples, share = f.changes(), flame.Signed, "%+.2f"; len(list) > most {
			list = slices.Concat(list[:most-most/2], list[len(list)-most/2:])
		}
		if len(list) == 0 && total > 0 {
			t.Rows = [][]cell{{muted("no function's share changed"), {}, {}}}
		}
	}
	for _, fn := range list {
		t.Rows = append(t.Rows, []cell{functionCell(fn.Name), plain(samples(fn.Weight)), plain(fmt.Sprintf(share, 100*fn.Weight/total))})
	}
	tables := []table{t}
	for _, file := range []*profile.File{f.Before, f.After} {
		for i := 0; file != nil && i < len(file.Histograms); i++ {
			h := histogramTable(file.Histograms[i], i)
			if f.Before != nil {
				h.Title = wording.Printable(file.Name) + ": " + h.Title
			}
			tables = append(tables, h)
		}
	}
	return tables
}

func histogramTable(h profile.Histogram, index int) table {
	t := table{Title: fmt.Sprintf("%s (total %s)", cmp.Or(wording.Printable(h.Name), fmt.Sprint("Histogram ", index+1)), h.Total),
		Columns: []column{left("value"), right("count"), left("")}}
	sizes, largest := make([]float64, len(h.Buckets)), 1.0
	for i, b := range h.Buckets {
		sizes[i], _ = strconv.ParseFloat(b.Count, 64)
		largest = max(largest, math.Abs(sizes[i]))
	}
	for i, b := range h.Buckets {
		drawn := muted(bar(math.Abs(sizes[i]) / largest))
		if sizes[i] < 0 {
			drawn = cell{drawn.Text + " (negative)", classDoubt}
		}
		t.Rows = append(t.Rows, []cell{plain(b.Value), plain(b.Count), drawn})
	}
	return t
}
