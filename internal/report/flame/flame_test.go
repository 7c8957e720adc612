package flame

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/results/profile"
	"twice/internal/testenv/browser"
)

const markup = `</script><b id="x">&]]>`

var stacks = profile.Stacks{
	"poll;forward;filter":        30,
	"poll;forward;filter;filter": 10,
	"poll;forward;transmit":      10,
	"poll;free":                  40,
	profile.Lab + ";" + markup:   10,
}

func TestNamesStayText(t *testing.T) {
	decoder := xml.NewDecoder(bytes.NewReader(Graph{Title: markup + "\x01", Unit: markup, Stacks: stacks}.SVG()))
	labels := 0
	for {
		token, err := decoder.Token()
		if err == io.EOF {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		if text, ok := token.(xml.CharData); ok && string(text) == markup {
			labels++
		}
	}
	if labels != 1 {
		t.Errorf("the frame's name stands as text %d times, want once", labels)
	}
}

func TestDifferenceShowsWhatVanished(t *testing.T) {
	svg := string(Graph{Unit: "ns", Before: profile.Stacks{"a;old": 10}, Stacks: profile.Stacks{"a;new": 30}}.SVG())
	for _, want := range []string{
		`old: 10 → 0 ns (-10, own -10)</title><rect width="100%" height="100%" fill="hsl(212,`,
		`new: 0 → 30 ns (+30, own +30)</title><rect width="100%" height="100%" fill="hsl(4,`,
		`a: 10 → 30 ns (+20, own 0)`,
	} {
		if !strings.Contains(svg, want) {
			t.Errorf("no %s", want)
		}
	}
}

func TestZoomAndSearchInABrowser(t *testing.T) {
	svg := Graph{Title: "A router", Unit: "samples", Stacks: stacks}.SVG()
	tab := browser.New(t)
	frame := func(name string) string {
		return fmt.Sprintf(`[...document.querySelectorAll(".frame")].find(f => f.querySelector("text").textContent == %q)`, name)
	}
	wantWidths := func(when string, want map[string]float64) {
		t.Helper()
		for name, share := range want {
			got := browser.Eval[float64](tab, frame(name)+`.querySelector("rect").getBoundingClientRect().width / document.querySelector(".paper").getBoundingClientRect().width`)
			if math.Abs(got-share) > 0.01 {
				t.Errorf("%s, %s takes %.2f of the width, want %.2f", when, name, got, share)
			}
		}
	}
	for name, content := range map[string]string{"alone.svg": string(svg), "page.html": `<!doctype html><meta charset="utf-8">` + string(svg) + string(svg)} {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
		tab.Open(path)
		wantWidths("at first in "+name, map[string]float64{"forward": 0.5, "free": 0.4})
		browser.Eval[string](tab, frame("forward")+`.id = "target"`)
		tab.Click("#target rect")
		wantWidths("zoomed in "+name, map[string]float64{"poll": 1, "forward": 1, "filter": 0.8, "transmit": 0.2, "free": 0})
		tab.Click(".flame button")
		wantWidths("reset in "+name, map[string]float64{"forward": 0.5, "free": 0.4})

		for query, want := range map[string]string{
			"filter": "2 40.0%: 40 samples", "^(FREE|transmit)$": "2 50.0%: 50 samples", profile.Lab: "1 10.0%: 10 samples", "(": "0 0.0%: 0 samples",
		} {
			tab.Click(".flame input")
			got := browser.Eval[string](tab, fmt.Sprintf(`document.activeElement.value = %q; document.activeElement.dispatchEvent(new Event("input"));
				document.querySelectorAll(".match").length + " " + document.querySelector("output").textContent`, query))
			if got != want {
				t.Errorf("searching %s for %s: got %q, want %q", name, query, got, want)
			}
		}
	}
}
