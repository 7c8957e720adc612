package chart

import (
	"cmp"
	"html/template"
	"slices"
)

// Bars is a row for each of some named values.
type Bars struct {
	Title, Caption string
	Axis           Axis // always linear, and from zero
	Rows           []Bar
	Legend         []Key
	// Markers draws a marker in place of each bar, which suits changes.
	Markers bool
	// Band is shaded behind all rows.
	Band *Range
}

// Bar is one row.
type Bar struct {
	Name      string
	Value     float64
	Colour    Colour
	Interval  *Range
	Samples   []float64
	Reference *float64 // a dashed mark, left out where it is far beyond the bars
	Hollow    bool     // Value is only a bound
	Parts     []Part   // stacked, in place of Value

	Label         string // the value in words
	Verdict       string
	VerdictColour Colour
	Warning       string
	Tip           string // the first line is its heading
}

// Part is a piece of a stacked bar.
type Part struct {
	Value  float64
	Colour Colour
	Tip    string
}

const thickness = 20

// HTML draws the bars as a figure.
func (b Bars) HTML() template.HTML { return figure(b.Title, b.Caption, b.draw) }

func (b Bars) extent() extent {
	var values extent
	for _, row := range b.Rows {
		values.add(row.Value)
		values.add(row.Samples...)
	}
	all := values
	if b.Band != nil {
		all.add(b.Band.Low, b.Band.High)
	}
	for _, row := range b.Rows {
		if r := row.Interval; b.Markers && r != nil {
			all.add(r.Low, r.High)
		} else {
			all.addInterval(r, values)
		}
		if row.Reference != nil && near(*row.Reference, values) {
			all.add(*row.Reference)
		}
	}
	return all
}

func (b Bars) draw(c *canvas) {
	b.Axis.FromZero, b.Axis.Log = true, false
	var names, labels, verdicts, warnings float64
	for _, row := range b.Rows {
		names = max(names, measure(row.Name, fontSize))
		labels = max(labels, 1.12*measure(row.Label, fontSize))
		warnings = max(warnings, min(measure(row.Warning, smallSize), 160))
		verdicts = max(verdicts, measure(row.Verdict, fontSize))
	}
	stacked := c.width == narrow || names > c.width/3
	x := b.Axis.fit(b.extent(), 3+int(c.width/300))
	x.from, x.to = names+12, c.width-min(max(labels+verdicts, warnings)+26, c.width/2.5)
	if stacked {
		x.from = 5
	}
	if c.width == narrow {
		x.to = c.width - 5
	}
	legend := b.Legend
	for _, row := range b.Rows {
		if row.Reference != nil && x.holds(*row.Reference) {
			legend = append(legend[:len(legend):len(legend)], Key{"line rate", Muted, true})
			break
		}
	}
	c.legend(legend)

	// A warning that every row has is given once.
	var shared string
	if len(b.Rows) > 0 && !slices.ContainsFunc(b.Rows, func(row Bar) bool { return row.Warning != b.Rows[0].Warning }) {
		shared = b.Rows[0].Warning
	}
	for _, row := range b.Rows {
		if shared != "" {
			row.Warning = ""
		}
		top := c.y
		if stacked {
			c.y += lineGap
			c.text(0, c.y-3, shorten(row.Name, c.width, fontSize), style{})
		} else {
			c.text(names, c.y+20, row.Name, style{anchor: "end"})
		}
		margin, below := x.to+14, 0.0 // where the words go, and how far they reach beneath the bar
		if c.width == narrow {
			margin = 0
		}
		lines := wrap(row.Warning, c.width-margin, smallSize)
		if c.width == wide {
			if warnings > 0 && shared == "" && lines == nil {
				lines = []string{""} // so that the bars stay evenly spaced
			}
			below = 14 * float64(len(lines))
		}
		b.drawRow(c, x, row, below)
		bar, verdict := c.y+5, style{colour: cmp.Or(row.VerdictColour, Muted)}
		c.y += thickness + 10
		if c.width == wide {
			c.text(margin, c.y-10, shorten(row.Label, (c.width-margin)/1.1, fontSize), style{bold: true})
			c.text(margin+labels+8, c.y-10, row.Verdict, verdict)
		} else if row.Label != "" {
			verdict.anchor = "end"
			c.text(0, c.y+10, shorten(row.Label, c.width/1.1, fontSize), style{bold: true})
			c.text(c.width, c.y+10, shorten(row.Verdict, c.width-labels, fontSize), verdict)
			c.y += 15
		}
		for _, line := range lines {
			c.y += 14
			c.text(margin, c.y-4-min(below, 5), line, style{size: smallSize, colour: Warn})
		}
		if stacked {
			c.y += 6
		}
		c.target(row.Tip, 0, top, c.width, c.y-top)
		row.eachPart(x, func(p Part, from, to float64) { c.target(p.Tip, from, bar, to-from, thickness) })
	}
	c.stroke(Muted, 1, "", segment(x.from, c.y, x.to, c.y))
	c.bottomAxis(x)
	c.note(shared, Warn)
}

// eachPart gives the smallest part a sliver, so that it can be seen.
func (row Bar) eachPart(x *scale, fn func(p Part, from, to float64)) {
	sum := 0.0
	for _, p := range row.Parts {
		from, to := x.at(sum), x.at(sum+p.Value)
		fn(p, min(from, x.to-2), max(to, min(from+2, x.to)))
		sum += p.Value
	}
}

func (b Bars) drawRow(c *canvas, x *scale, row Bar, below float64) {
	top, bottom := c.y, c.y+thickness+10
	middle, zero, end := (top+bottom)/2, x.at(0), x.at(row.Value)
	if b.Band != nil {
		c.box(Muted, 0.18, x.at(b.Band.Low), top, x.at(b.Band.High)-x.at(b.Band.Low), bottom+below-top)
	}
	var lines string
	for _, tick := range x.ticks {
		lines += segment(x.at(tick), top, x.at(tick), bottom+below)
	}
	c.stroke(grid, 1, "", lines)
	c.stroke(Muted, 1, "", segment(zero, top, zero, bottom+below))

	whisker := Text
	switch {
	case row.Parts != nil:
		row.eachPart(x, func(p Part, from, to float64) { c.box(p.Colour, 0.85, from, top+5, to-from, thickness) })
	case b.Markers:
		whisker = row.Colour
	case row.Hollow:
		c.box(row.Colour, 0.14, zero, top+5, end-zero, thickness)
		c.stroke(row.Colour, 1, dashed, segment(zero, top+5, end, top+5)+segment(zero, bottom-5, end, bottom-5))
	default:
		c.box(row.Colour, 0.45, zero, top+5, end-zero, thickness)
	}
	c.dots(row.Colour, len(row.Samples), func(i int) (float64, float64) { return x.at(row.Samples[i]), middle + float64(i*3%5-2)*3.5 })
	if r := row.Interval; r != nil {
		data := segment(x.at(r.Low), middle, x.at(r.High), middle)
		for _, v := range []float64{r.Low, r.High} {
			if x.holds(v) { // an end that is cut off gets no cap
				data += segment(x.at(v), middle-5, x.at(v), middle+5)
			}
		}
		c.stroke(whisker, 1.5, "", data)
	}
	if b.Markers {
		c.marker(row.Colour, end, middle, row.Hollow)
	}
	if row.Reference != nil && x.holds(*row.Reference) {
		c.stroke(Muted, 1.5, dashed, segment(x.at(*row.Reference), top, x.at(*row.Reference), bottom))
	}
}
