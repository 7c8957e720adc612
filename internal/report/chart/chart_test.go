package chart

import (
	"encoding/xml"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestAxesHoldTheirValuesInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		axis := Axis{Log: random.IntN(2) == 0, FromZero: random.IntN(2) == 0}
		size, spread := math.Pow(10, float64(random.IntN(40)-20)), math.Pow(10, float64(random.IntN(20)-16))
		values := make([]float64, 1+random.IntN(4))
		for i := range values {
			values[i] = size * (1 + spread*random.NormFloat64()) * float64(min(1, random.IntN(6)))
		}
		slices.Sort(values)
		var all extent
		all.add(values...)
		s := axis.fit(all, 6)
		s.from, s.to = 0, 100
		last := -0.001
		for _, v := range values {
			at := s.beyond(v)
			if at < last || at > 100.001 || len(s.ticks) > 12 {
				t.Fatalf("%+v puts %g of %v at %g, with %d ticks", axis, v, values, at, len(s.ticks))
			}
			last = at
		}
	}
}

func TestLogAxisGivesZeroAStep(t *testing.T) {
	var all extent
	all.add(0, 10, 100, 1000)
	s := Axis{Log: true}.fit(all, 4)
	s.from, s.to = 0, 330
	for i, v := range []float64{0, 10, 100, 1000} {
		if at, want := s.at(v), 15+100*float64(i); math.Abs(at-want) > 0.01 {
			t.Errorf("%g stands at %g, want %g", v, at, want)
		}
	}
}

func TestFiguresAreXMLThatKeepsText(t *testing.T) {
	const text = `<b>&"`
	plot := Plot{Title: text + "\x00", X: Axis{Names: []string{text + "r1", "r2"}}, Steps: []Step{{X: 0.5, Label: text + "step"}},
		Series: []Series{{Name: text + "series", Points: []Point{{0, 1, &Range{0, 2}, nil, nil, false, text}, {X: 1, Y: math.NaN()}}}}}
	var figure struct {
		Texts []string `xml:"svg>text"`
	}
	drawn := string(plot.HTML())
	if err := xml.Unmarshal([]byte(drawn), &figure); err != nil || strings.Contains(drawn, "NaN") {
		t.Fatal(err, drawn)
	}
	for _, want := range []string{"r1", "step", "series"} {
		if !slices.Contains(figure.Texts, text+want) {
			t.Errorf("no %q in %q", text+want, figure.Texts)
		}
	}
}
