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

// NewFlame scales before, which may be nil, to the total of after: such files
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
	graph := flame.Graph{Title: wording.Printable(f.Title), Unit: f.unit(), Stacks: f.After.Stacks, Before: f.scaled}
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

// unit names the weights of the stacks.
func (f *Flame) unit() string {
	if f.After.ByPeriod() {
		return wording.Printable(cmp.Or(f.After.Event, "events"))
	}
	return "samples"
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
	// Share is the function's part of the whole, from 0 to 1. Where samples
	// differ in period, it follows the periods.
	Share float64 `json:"share"`
}

func describe(file *profile.File, functions []flameFunction) *flameResult {
	return &flameResult{
		Name: file.Name, Kind: file.Format, Event: file.Event, Entries: file.Entries,
		Declared: file.Declared, Samples: file.Samples().Total(),
		Functions: functions, Histograms: file.Histograms, Warnings: file.Warnings,
	}
}

func (f *Flame) result() *flameResult {
	r := describe(f.After, f.functions())
	if f.Before != nil {
		r.Versus = describe(f.Before, f.changes())
	}
	return r
}

// functions has the largest share first.
func (f *Flame) functions() []flameFunction {
	list := []flameFunction{}
	samples, total := f.After.Samples().Own(), f.After.Stacks.Total()
	for _, fn := range f.After.Stacks.Functions() {
		list = append(list, flameFunction{fn.Name, samples[fn.Name], fn.Weight / total})
	}
	return list
}

// changes has the largest rise in share first.
func (f *Flame) changes() []flameFunction {
	const rounding = 1e-12 // of the scale
	list := []flameFunction{}
	before, after := f.Before.Samples(), f.After.Samples()
	was, is := before.Scaled(after.Total()/before.Total()).Own(), after.Own()
	total := f.After.Stacks.Total()
	for _, fn := range profile.Change(f.scaled, f.After.Stacks) {
		if share := fn.Weight / total; math.Abs(share) >= rounding {
			list = append(list, flameFunction{fn.Name, is[fn.Name] - was[fn.Name], share})
		}
	}
	return list
}

func (f *Flame) tables(most int) []table {
	if f.Before == nil {
		return append([]table{f.functionTable(most)}, histogramTables(f.After, "")...)
	}
	return slices.Concat([]table{f.changeTable(most)},
		histogramTables(f.Before, wording.Printable(f.Before.Name)+": "),
		histogramTables(f.After, wording.Printable(f.After.Name)+": "))
}

func (f *Flame) functionTable(most int) table {
	t := table{
		Title:   "Own samples, of " + flame.Number(f.After.Samples().Total()),
		Columns: []column{left("function"), right("samples"), right("share")},
	}
	list := f.functions()
	for _, fn := range list[:min(most, len(list))] {
		t.Rows = append(t.Rows, []cell{functionCell(fn.Name), plain(flame.Number(fn.Samples)), plain(fmt.Sprintf("%.2f%%", 100*fn.Share))})
	}
	if f.After.ByPeriod() {
		t.Legend = byPeriod
	}
	return t
}

const byPeriod = "Shares weigh each sample by its period, as perf report does."

func (f *Flame) changeTable(most int) table {
	t := table{
		Title:   "Change of own samples",
		Columns: []column{left("function"), right("samples"), right("points of share")},
		Legend: fmt.Sprintf("The first file's %s samples are scaled to the second's %s.",
			flame.Number(f.Before.Samples().Total()), flame.Number(f.After.Samples().Total())),
	}
	if f.Before.ByPeriod() || f.After.ByPeriod() {
		t.Legend += " " + byPeriod
	}
	if a, b := f.Before.Event, f.After.Event; a != b && a != "" && b != "" {
		t.Legend += " They sampled different events: " + wording.Printable(a) + " and " + wording.Printable(b) + "."
	}
	list := f.changes()
	if len(list) > most {
		list = slices.Concat(list[:most-most/2], list[len(list)-most/2:])
	}
	if len(list) == 0 && len(f.After.Stacks) > 0 {
		t.Rows = [][]cell{{muted("no function's share changed"), {}, {}}}
	}
	for _, fn := range list {
		t.Rows = append(t.Rows, []cell{functionCell(fn.Name), plain(flame.Signed(fn.Samples)), plain(fmt.Sprintf("%+.2f", 100*fn.Share))})
	}
	return t
}

func histogramTables(file *profile.File, prefix string) (tables []table) {
	for i, h := range file.Histograms {
		t := histogramTable(h, i)
		t.Title = prefix + t.Title
		tables = append(tables, t)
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
