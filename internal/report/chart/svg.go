// Package chart draws figures for report.Page as SVG, once for a wide window
// and once for a phone. It escapes all text. A drawing carries its own light
// colours, so that it can be saved alone; the page's style overrides them.
package chart

import (
	"cmp"
	"fmt"
	"html/template"
	"strings"
	"unicode"

	"twice/internal/base/wording"

	"github.com/mattn/go-runewidth"
)

// Colour names one of the page's colours.
type Colour string

// The colours that have a meaning.
const (
	Text  Colour = "fg"
	Muted Colour = "muted"
	Good  Colour = "good"
	Bad   Colour = "bad"
	Warn  Colour = "warn"

	background Colour = "bg"
	grid       Colour = "line"
)

// Colours is how many series a reader can tell apart.
const Colours = 8

// Nth returns the colour of the nth series, from 0.
func Nth(n int) Colour { return Colour(fmt.Sprint("s", n%Colours)) }

var light = map[Colour]string{
	background: "#ffffff", Text: "#1b1f27", Muted: "#5c6573", grid: "#dde1e7",
	Good: "#14783c", Bad: "#c22f2f", Warn: "#946000",
	"s0": "#2563c9", "s1": "#d9730d", "s2": "#0f8f83", "s3": "#9246c2",
	"s4": "#c2397a", "s5": "#6f7d16", "s6": "#1c91c4", "s7": "#8a5a3c",
}

func (c Colour) attributes() string {
	if light[c] == "" {
		c = Nth(0)
	}
	return `class="c-` + string(c) + `" color="` + light[c] + `"`
}

// Range is an interval.
type Range struct{ Low, High float64 }

// Key is an entry of a legend.
type Key struct {
	Name   string
	Colour Colour
	Dashed bool
}

// Sizes in pixels.
const (
	wide      = 912
	narrow    = 358
	fontSize  = 13
	smallSize = 11.5
	lineGap   = 18
)

// canvas is a drawing in the making. y is how far down it has come.
type canvas struct {
	strings.Builder
	width, y float64
}

// figure calls draw for each width, beneath the title.
func figure(title, caption string, draw func(*canvas)) template.HTML {
	var out strings.Builder
	out.WriteString(`<figure class="chart">`)
	for _, view := range []struct {
		class string
		width float64
	}{{"wide", wide}, {"narrow", narrow}} {
		c := &canvas{width: view.width}
		for _, line := range wrap(title, c.width, 16) {
			c.y += lineGap
			c.text(0, c.y-3, line, style{size: 14.5, bold: true})
		}
		c.y += 8
		draw(c)
		fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" class="%s" role="img" aria-label="%s" viewBox="0 0 %.0f %.0f" width="%.0f" height="%.0f" font-family="system-ui, sans-serif">`,
			view.class, wording.XML(title), c.width, c.y, c.width, c.y)
		fmt.Fprintf(&out, `<rect %s width="100%%" height="100%%" fill="currentColor"/>%s</svg>`+"\n", background.attributes(), c.String())
	}
	fmt.Fprintf(&out, "<figcaption><span>%s</span></figcaption></figure>\n", wording.XML(caption))
	return template.HTML(out.String())
}

type style struct {
	size   float64 // fontSize unless set
	colour Colour  // Text unless set
	anchor string  // "middle" or "end"; the start unless set
	bold   bool
}

func (c *canvas) text(x, y float64, text string, s style) {
	if text == "" {
		return
	}
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" %s fill="currentColor" font-size="%g"`, x, y, cmp.Or(s.colour, Text).attributes(), cmp.Or(s.size, fontSize))
	if s.anchor != "" {
		fmt.Fprintf(c, ` text-anchor="%s"`, s.anchor)
	}
	if s.bold {
		c.WriteString(` font-weight="600"`)
	}
	fmt.Fprintf(c, ">%s</text>", wording.XML(text))
}

const dashed = ` stroke-dasharray="5 4"`

// stroke draws path data. more holds further attributes.
func (c *canvas) stroke(colour Colour, width float64, more, data string) {
	if data != "" {
		fmt.Fprintf(c, `<path %s fill="none" stroke="currentColor" stroke-width="%g"%s d="%s"/>`, colour.attributes(), width, more, data)
	}
}

func segment(x1, y1, x2, y2 float64) string {
	return fmt.Sprintf("M%.1f %.1fL%.1f %.1f", x1, y1, x2, y2)
}

func (c *canvas) box(colour Colour, opacity, x, y, width, height float64) {
	fmt.Fprintf(c, `<rect %s fill="currentColor" fill-opacity="%g" x="%.1f" y="%.1f" width="%.1f" height="%.1f"/>`,
		colour.attributes(), opacity, min(x, x+width), min(y, y+height), max(width, -width), max(height, -height))
}

// marker is hollow for a value that is only a bound.
func (c *canvas) marker(colour Colour, x, y float64, hollow bool) {
	const circle = `<circle %s fill="currentColor" cx="%.1f" cy="%.1f" r="%g"/>`
	fmt.Fprintf(c, circle, colour.attributes(), x, y, 4.0)
	if hollow {
		fmt.Fprintf(c, circle, background.attributes(), x, y, 2.4)
	}
}

// dots draws many samples as one path, each pixel once.
func (c *canvas) dots(colour Colour, n int, at func(i int) (x, y float64)) {
	var data strings.Builder
	seen := map[[2]int]bool{}
	for i := range n {
		x, y := at(i)
		if pixel := [2]int{int(x), int(y)}; !seen[pixel] {
			seen[pixel] = true
			fmt.Fprintf(&data, "M%.1f %.1fh.01", x, y)
		}
	}
	c.stroke(colour, 4, ` stroke-linecap="round" stroke-opacity=".75"`, data.String())
}

// target is an unseen area that shows a tooltip.
func (c *canvas) target(tip string, x, y, width, height float64) {
	if tip != "" {
		fmt.Fprintf(c, `<rect data-tip="%s" fill-opacity="0" x="%.1f" y="%.1f" width="%.1f" height="%.1f"/>`, wording.XML(tip), x, y, width, height)
	}
}

func (c *canvas) legend(keys []Key) {
	if len(keys) == 0 {
		return
	}
	const swatch = 22
	x := 0.0
	for _, key := range keys {
		name := shorten(key.Name, c.width-swatch, fontSize)
		width := swatch + measure(name, fontSize)
		if x > 0 && x+width > c.width {
			x, c.y = 0, c.y+lineGap
		}
		if key.Dashed {
			c.stroke(key.Colour, 1.5, dashed, segment(x, c.y+7, x+15, c.y+7))
		} else {
			c.box(key.Colour, 1, x, c.y+3, 15, 8)
		}
		c.text(x+swatch-2, c.y+11.5, name, style{})
		x += width + 14
	}
	c.y += lineGap + 6
}

// note writes small lines across the drawing.
func (c *canvas) note(text string, colour Colour) {
	for _, line := range wrap(text, c.width, smallSize) {
		c.y += 15
		c.text(0, c.y-4, line, style{size: smallSize, colour: colour})
	}
}

var widths = runewidth.Condition{StrictEmojiNeutral: true}

// measure estimates the width of text, for a wide font, as the reader's is unknown.
func measure(text string, size float64) float64 {
	ems := 0.0
	for _, r := range text {
		switch {
		case strings.ContainsRune(" .,:;'|/()-ijlftr", r):
			ems += 0.38
		case strings.ContainsRune("%=+<>@mwMW…", r):
			ems += 0.95
		case unicode.IsUpper(r):
			ems += 0.75
		default:
			ems += 0.64 * float64(widths.RuneWidth(r))
		}
	}
	return ems * size
}

// shorten cuts the middle, since names tend to differ at their ends.
func shorten(text string, width, size float64) string {
	if measure(text, size) <= width+0.01 {
		return text
	}
	runes := []rune(text)
	for keep := min(len(runes), int(width/size/0.38)) / 2; keep > 0; keep-- {
		if short := string(runes[:keep]) + "…" + string(runes[len(runes)-keep:]); measure(short, size) <= width {
			return short
		}
	}
	return "…"
}

func wrap(text string, width, size float64) []string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && measure(lines[last]+" "+word, size) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, shorten(word, width, size))
		}
	}
	return lines
}
