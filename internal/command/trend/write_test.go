package trend

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"twice/internal/testenv/browser"
)

func TestPageInChromium(t *testing.T) {
	s := simulate(rand.New(rand.NewPCG(7, 6)), 40, 0.005, 0.02, func(i int) float64 {
		if i == 9 {
			return 1e6
		}
		return 2e6 - 5e5*float64(i/25)
	})
	s.Name = "<script>alert(1)</script>"
	s.Points[0] = NewPoint("<img src=x>", []float64{1.99e6, 2.01e6, 2.03e6})
	r := &Report{Series: []*Series{s}}
	r.Analyze(0.01)
	var page bytes.Buffer
	if err := r.WriteHTML(&page, "Trend"); err != nil {
		t.Fatal(err)
	}
	tab := browser.New(t)
	tab.OpenHTML(page.Bytes())
	if answer := tab.Text(".answer"); !strings.HasPrefix(answer, s.Name+": 1 lasting change, 1 one-revision dip in 40") {
		t.Error(answer)
	}
	if label := s.Changes[2].size() + " at 25"; !strings.Contains(browser.Eval[string](tab, `document.querySelector("svg").textContent`), label) {
		t.Errorf("the plot lacks the mark %q", label)
	}
	tab.Hover(`[data-tip^="<img"]`)
	if tip := tab.Text("#tip"); !strings.Contains(tip, "<img src=x>") || !strings.Contains(tip, "2.01 Mpps") {
		t.Errorf("tooltip %q", tip)
	}
	tab.Screenshot("trend")
	tab.View(browser.Phone, "dark")
	tab.Screenshot("trend-phone")
}
