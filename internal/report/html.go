package report

import (
	"errors"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/summary"
)

// atLength is how many cases or statements a remark lists on a page.
const atLength = 20

// pageBuilder gathers sections, and keeps the first error.
type pageBuilder struct {
	sections []Section
	err      error
}

func (b *pageBuilder) render(name string, data any) template.HTML {
	var out strings.Builder
	b.err = errors.Join(b.err, templates().ExecuteTemplate(&out, name, data))
	return template.HTML(out.String())
}

// table leaves the title to the section, unless asked.
func (b *pageBuilder) table(t table, titled bool) template.HTML {
	if len(t.Rows) == 0 {
		return ""
	}
	if !titled {
		t.Title = ""
	}
	return b.render("table", t)
}

// add appends a section, unless it is empty.
func (b *pageBuilder) add(title string, parts ...template.HTML) {
	var body strings.Builder
	for _, part := range parts {
		body.WriteString(string(part))
	}
	if body.Len() > 0 {
		b.sections = append(b.sections, Section{title, template.HTML(body.String())})
	}
}

func writeHTML(w io.Writer, s *summary.Summary) error {
	var b pageBuilder
	b.add("", b.render("answer", struct{ Answer, Byline string }{Answer(s), byline(s)}))
	if list := conditions(s, atLength); len(list.Items) > 0 {
		b.add("", b.render("remarks", list))
	}
	before, after := teller{s, 24, 400, false}.around()
	b.chapters(s, before)
	b.add("", mainCharts(s)...)
	b.add("", curveCharts(s)...)
	var main []template.HTML
	for _, t := range mainTables(s, doubtsByCode) {
		main = append(main, b.table(t, true))
	}
	b.add("Results", append(main, changeChart(s))...)
	b.chapters(s, after)
	var facts template.HTML
	var others []template.HTML
	for _, list := range allRemarks(s, atLength) {
		switch list.Title {
		case titleDoubts:
			b.add(list.Title, b.render("remarks", list))
		case titleFacts:
			facts = b.render("remarks", list)
		default:
			others = append(others, b.render("heading", list.Title), b.render("remarks", list))
		}
	}
	b.add("To keep in mind", others...)
	profiles, err := profileSections(s)
	if err != nil {
		return err
	}
	b.sections = append(b.sections, profiles...)
	b.add("Further figures", b.table(figureTable(s, false), false), b.table(coreTable(s), true), b.table(metricTable(s), true))
	b.add("Rate within trials", traceCharts(s)...)
	b.add("Ledger of frames", ledgerChart(s), b.table(ledgerTable(s), false), b.table(streamTable(s), true))
	b.add(titleFacts, facts)
	if len(s.Hosts) > 0 {
		b.add("Hosts", b.render("hosts", hostFacts(s.Hosts)))
	}
	if len(s.Command) > 0 {
		b.add("Repeat this", b.render("command", commandLine(s)))
	}
	if b.err != nil {
		return b.err
	}
	return Page(w, title(s), b.sections...)
}

// sharedFacts is what holds for some hosts: pairs of a key and a value.
type sharedFacts struct {
	Hosts string
	Facts [][2]string
}

// hostFacts gives each fact once, as the hosts of a lab are often one machine.
func hostFacts(hosts map[string]map[string]string) []sharedFacts {
	var holders lists.Groups[[2]string, string]
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		for _, key := range slices.Sorted(maps.Keys(hosts[host])) {
			holders.Add([2]string{wording.Printable(key), wording.Printable(hosts[host][key])}, wording.Printable(host))
		}
	}
	slices.SortStableFunc(holders.Keys, func(a, b [2]string) int { return len(holders.Of[b]) - len(holders.Of[a]) })
	var facts lists.Groups[string, [2]string]
	for _, fact := range holders.Keys {
		facts.Add(wording.Series(holders.Of[fact]), fact)
	}
	var shared []sharedFacts
	for _, names := range facts.Keys {
		shared = append(shared, sharedFacts{names, facts.Of[names]})
	}
	return shared
}

// byline says when, where and with what the numbers were made.
func byline(s *summary.Summary) string {
	trials := 0
	for _, c := range s.Cases {
		trials += len(c.Samples)
	}
	parts := []string{wording.Count(len(s.Cases), "case"), wording.Count(trials, "trial")}
	if s.Lab != "" {
		parts = append(parts, wording.Printable(s.Lab)+" lab")
	}
	if !s.Started.IsZero() {
		parts = append(parts, s.Started.UTC().Format("2006-01-02 15:04 UTC"))
	}
	if s.Seed != 0 {
		parts = append(parts, fmt.Sprint("seed ", s.Seed))
	}
	return strings.Join(append(parts, strings.TrimSpace("Twice "+wording.Printable(s.Version))), " · ")
}
