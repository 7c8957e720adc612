package chart

import (
	"cmp"
	"fmt"
	"html/template"
	"math"
	"slices"
	"strings"
)

// Plot is lines over an axis of numbers or names.
type Plot struct {
	Title, Caption string
	X, Y           Axis
	Series         []Series
	Steps          []Step
	// Warning stands inside the drawing, so that a saved copy keeps it.
	Warning string
}

// Series is one line. Series of one name share an entry in the legend.
type Series struct {
	Name   string
	Colour Colour // by its place unless set
	Points []Point
	Style  Style
}

// Style is how a series is drawn.
type Style int

// The styles.
const (
	Marked    Style = iota // a line with a marker at each point
	Thin                   // a faint line alone, for many at once
	Reference              // a dashed line, which may run off the top
)

// Point is a value and, as a candlestick, how far its samples spread.
type Point struct {
	X, Y     float64
	Extremes *Range // the wick: the least and the greatest sample
	Interval *Range // the body
	Samples  []float64
	Hollow   bool   // Y is only a bound
	Tip      string // the first line is its heading
}

// Step marks a place on the X axis, such as 3.5 for a change between two names.
type Step struct {
	X      float64
	Label  string
	Colour Colour
}

// HTML draws the plot as a figure.
func (p Plot) HTML() template.HTML { return figure(p.Title, p.Caption, p.draw) }

func (p Plot) extents() (x, y extent) {
	var values extent
	for _, s := range p.Series {
		for _, point := range s.Points {
			x.add(point.X)
			if s.Style != Reference {
				values.add(point.Y)
				values.add(point.Samples...)
			}
			if r := point.Extremes; r != nil {
				values.add(r.Low, r.High)
			}
		}
	}
	y = values
	for _, s := range p.Series {
		for _, point := range s.Points {
			if !p.Y.Log {
				y.addInterval(point.Interval, values)
			}
			if s.Style == Reference && near(point.Y, values) {
				y.add(point.Y)
			}
		}
	}
	return x, y
}

func (p Plot) draw(c *canvas) {
	xs, ys := p.extents()
	height, across := 290.0, 8
	if c.width == narrow {
		height, across = 220, 4
	}
	x, y := p.X.fit(xs, across), p.Y.fit(ys, 6)

	var keys []Key
	var series []Series
	for i, s := range p.Series {
		if s.Style == Reference && !slices.ContainsFunc(s.Points, func(p Point) bool { return y.holds(p.Y) }) {
			continue
		}
		s.Colour = cmp.Or(s.Colour, Nth(i))
		series = append(series, s)
		if key := (Key{s.Name, s.Colour, s.Style == Reference}); s.Name != "" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	c.legend(keys)
	c.note(y.title(), Muted)
	if p.Steps != nil {
		c.y += 24
	}
	top := c.y + 8
	c.y = top + height
	y.from, y.to = c.y, top
	for _, tick := range y.ticks {
		x.from = max(x.from, min(measure(y.label(tick), smallSize)+8, c.width/3))
	}
	x.to = c.width - 8
	for _, tick := range y.ticks {
		c.stroke(grid, 1, "", segment(x.from, y.at(tick), x.to, y.at(tick)))
		c.text(x.from-6, y.at(tick)+4, shorten(y.label(tick), x.from-6, smallSize), style{size: smallSize, colour: Muted, anchor: "end"})
	}
	c.stroke(Muted, 1, "", segment(x.from, c.y, x.to, c.y))
	p.drawSteps(c, x, top)
	for _, s := range series {
		s.draw(c, x, y)
	}
	drawTargets(c, x, y, series)
	c.bottomAxis(x)
	c.note(p.Warning, Warn)
}

// drawTargets lets a marker that covers others show their tooltips after its own.
func drawTargets(c *canvas, x, y *scale, series []Series) {
	const reach, mostTips = 7, 4
	type spot struct {
		y   float64
		tip string
	}
	beneath := map[float64][]spot{}
	for _, s := range series {
		half := max(2, min(9, (x.to-x.from)/float64(2*len(s.Points)+1)))
		for _, p := range s.Points {
			if p.Tip == "" || s.Style == Reference && !y.holds(p.Y) {
				continue
			}
			tips := []string{p.Tip}
			if s.Style == Marked {
				for _, other := range beneath[p.X] {
					if math.Abs(other.y-y.at(p.Y)) < reach && len(tips) < mostTips {
						tips = append(tips, other.tip)
					}
				}
				beneath[p.X] = append(beneath[p.X], spot{y.at(p.Y), p.Tip})
			}
			c.target(strings.Join(tips, "\n\n"), x.at(p.X)-half, y.at(p.Y)-reach, 2*half, 2*reach)
		}
	}
}

// drawSteps puts each label on the lower of two rows that has room for it.
func (p Plot) drawSteps(c *canvas, x *scale, top float64) {
	var free [2]float64
	for _, step := range slices.SortedFunc(slices.Values(p.Steps), func(a, b Step) int { return cmp.Compare(a.X, b.X) }) {
		at, colour := x.at(step.X), cmp.Or(step.Colour, Muted)
		c.stroke(colour, 1.5, dashed, segment(at, top, at, c.y))
		c.target(step.Label, at-4, top, 8, c.y-top)
		label := shorten(step.Label, c.width/2, fontSize)
		half := measure(label, fontSize) / 2
		at = max(half, min(at, c.width-half))
		if row := slices.IndexFunc(free[:], func(from float64) bool { return at-half >= from }); row >= 0 {
			c.text(at, top-5-14*float64(row), label, style{colour: colour, anchor: "middle", bold: true})
			free[row] = at + half + 4
		}
	}
}

func (s Series) draw(c *canvas, x, y *scale) {
	var line strings.Builder
	for i, p := range s.Points {
		fmt.Fprintf(&line, "%c%.1f %.1f", "ML"[min(i, 1)], x.at(p.X), y.beyond(p.Y))
	}
	switch s.Style {
	case Thin:
		c.stroke(s.Colour, 1.2, ` stroke-opacity=".6" stroke-linejoin="round"`, line.String())
		return
	case Reference:
		// An inner svg clips, and needs no id that would have to be unique in the page.
		top, height := y.to-1, y.from-y.to+2
		fmt.Fprintf(c, `<svg y="%.1f" width="%.0f" height="%.1f" viewBox="0 %.1f %.0f %.1f">`, top, c.width, height, top, c.width, height)
		c.stroke(s.Colour, 1.5, dashed, line.String())
		c.WriteString("</svg>")
		return
	}
	c.stroke(s.Colour, 2, ` stroke-linejoin="round"`, line.String())
	room := (x.to - x.from) / float64(len(s.Points)+1)
	half := min(7, room/3)
	for _, p := range s.Points {
		at := x.at(p.X)
		if r := p.Interval; r != nil {
			c.box(s.Colour, 0.3, at-half, y.at(r.High), 2*half, y.at(r.Low)-y.at(r.High))
		}
		if r := p.Extremes; r != nil {
			low, high := y.at(r.Low), y.at(r.High)
			c.stroke(s.Colour, 1.2, "", segment(at, low, at, high)+segment(at-half, low, at+half, low)+segment(at-half, high, at+half, high))
		}
		c.dots(s.Colour, len(p.Samples), func(i int) (float64, float64) { return at + half + 5 + 3*float64(i%3), y.at(p.Samples[i]) })
		if room >= 9 || p.Hollow {
			c.marker(s.Colour, at, y.at(p.Y), p.Hollow)
		}
	}
}
