package report

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/base/wording"
	"twice/internal/testenv/browser"
)

// spills lists what sticks out of the window, and text that sticks out of its chart.
const spills = `[
	...(document.documentElement.scrollWidth > document.documentElement.clientWidth ? ["the page"] : []),
	...[...document.querySelectorAll(".chart text")].filter(e => {
		const text = e.getBoundingClientRect(), chart = e.closest("svg").getBoundingClientRect();
		return text.left < chart.left - 2 || text.right > chart.right + 2;
	}).map(e => e.textContent)]`

func TestHostsShareTheirFacts(t *testing.T) {
	got := fmt.Sprint(hostFacts(firewalls().Hosts))
	if want := "[{dut and source [[kernel Linux 6.12.9]]} {dut [[cpu AMD EPYC 9654 96-Core Processor]]}]"; got != want {
		t.Errorf("got %s", got)
	}
}

func TestPagesInChromium(t *testing.T) {
	all, tab := shapes(t), browser.New(t)
	open := func(shape string) {
		s := all[shape]
		s.Dir = t.TempDir()
		if err := Save(s); err != nil {
			t.Fatal(err)
		}
		tab.Open(filepath.Join(s.Dir, "report.html"))
	}
	median := func(shape string, i int) string { return valueTo(4, *all[shape].Cases[i].Median, "pps") }
	type hover struct{ figure, mark, want string }
	for shape, hovers := range map[string][]hover{
		"firewalls": {
			{"Forwarded", "100 rules", "median " + median("firewalls", 1)},
			{"Forwarded", "fast path", "median at least " + median("firewalls", 3)},
			{"Change against plain", "100 rules", wording.Change(*all["firewalls"].Cases[1].Versus.Percent)},
			{"Where the offered", "100 rules", wording.Thousands(all["firewalls"].Cases[1].Ledger.Received) + " frames"},
			{"Received rate", `100 rules\a round 8`, " kpps"},
		},
		"rules":    {{"Forwarded by rules", "rules=1000", median("rules", 3)}},
		"sizes":    {{"Forwarded by size", "proposed size=64", median("sizes", 6)}, {"Forwarded by size", "line rate", "8.446 Mpps"}},
		"latency":  {{"Latency by percentile", `fifo\a percentile 99%`, "164.8 µs"}, {"Loss by", `fifo\a offered load 800`, "loss 50%"}},
		"hostile":  {{"", "<script>", "<script>alert(1)</script>\nmedian"}},
		"machines": nil, "sparse": nil, "single": nil, "nothing": nil,
	} {
		open(shape)
		for _, width := range []int{browser.Desktop, browser.Phone} {
			for _, theme := range []string{"light", "dark"} {
				tab.View(width, theme)
				tab.Screenshot(fmt.Sprint(shape, "-", width, "-", theme))
			}
			if out := browser.Eval[[]string](tab, spills); len(out) > 0 && shape != "hostile" {
				t.Errorf("%s at %d pixels: cut off: %q", shape, width, out)
			}
			for _, h := range hovers {
				figure := "svg"
				if h.figure != "" {
					figure += `[aria-label^="` + h.figure + `"]`
				}
				tab.Hover(figure + ` [data-tip^="` + h.mark + `"]`)
				if got := tab.Text("#tip"); !strings.Contains(got, h.want) {
					t.Errorf("%s at %d pixels: the tooltip of %q in %q lacks %q:\n%s", shape, width, h.mark, h.figure, h.want, got)
				}
			}
			tab.Hover("h1")
			if got := tab.Text("#tip"); got != "" {
				t.Errorf("%s: a tooltip stays: %s", shape, got)
			}
		}
	}

	open("hostile")
	tab.View(browser.Desktop, "dark")
	if got := tab.Text("td"); got != hostileNames[0] || browser.Eval[int](tab, `document.querySelectorAll("script, img").length`) != 1 {
		t.Errorf("a name became markup; its cell reads %q", got)
	}
	svg, err := os.ReadFile(tab.Download(".chart button"))
	if err != nil {
		t.Fatal(err)
	}
	if text := wellFormed(t, string(svg)); !strings.Contains(text, hostileNames[0]) || !strings.Contains(text, "doubts: =1+1") || strings.Contains(string(svg), "<script") {
		t.Errorf("the saved chart lost a name or a doubt:\n%s", text)
	}

	for theme, want := range map[string]string{"light": "rgb(255, 255, 255)", "dark": "rgb(20, 23, 28)", "print": "rgb(255, 255, 255)"} {
		tab.View(browser.Desktop, theme)
		got := browser.Eval[[2]string](tab, `[getComputedStyle(document.body).backgroundColor, getComputedStyle(document.querySelector("svg rect")).color]`)
		if got != [2]string{want, want} {
			t.Errorf("%s: the page and its chart are on %q", theme, got)
		}
	}
}
