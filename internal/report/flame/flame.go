// Package flame draws flame graphs as SVG that zooms and searches by itself,
// both as a file of its own and inside a page.
package flame

import (
	"bytes"
	_ "embed"
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"slices"
	"strconv"

	"twice/internal/base/wording"
	"twice/internal/results/profile"
)

var (
	//go:embed flame.css
	style string
	//go:embed flame.js
	script string
)

const (
	rowHeight = 17
	top       = 54 // room for the title, the controls and the legend
	bottom    = 24 // room for the line of details
	// Narrower frames are left out: a share of the whole, and of a usual screen.
	narrowestFrame = 0.0002
	narrowestLabel = 0.015
)

// Graph is one flame graph.
type Graph struct {
	Title  string
	Unit   string // of the weights: "samples", "ns a packet"
	Stacks profile.Stacks
	// Before, if set, makes the graph a difference. Each stack is then as wide
	// as the larger of its two weights, so that code which vanished still shows.
	Before profile.Stacks
}

type frame struct {
	name                 string
	width, after, before float64 // with callees
	ownChange            float64
	callees              map[string]*frame
}

func (g Graph) tree() *frame {
	root := &frame{name: "all"}
	both := g.Stacks.Scaled(1)
	both.Merge(g.Before, 1)
	for _, key := range both.Keys() {
		after, before := g.Stacks[key], g.Before[key]
		at := root
		at.add(after, before)
		for _, name := range profile.Frames(key) {
			if at.callees == nil {
				at.callees = map[string]*frame{}
			}
			if at.callees[name] == nil {
				at.callees[name] = &frame{name: name}
			}
			at = at.callees[name]
			at.add(after, before)
		}
		at.ownChange = after - before
	}
	return root
}

func (f *frame) add(after, before float64) {
	f.width += max(after, before)
	f.after += after
	f.before += before
}

// box is a frame in its place. Left is a weight, like the frame's width.
type box struct {
	*frame
	left  float64
	depth int
	lab   bool
}

func layOut(b box, narrowest float64, boxes []box) []box {
	boxes = append(boxes, b)
	left := b.left
	for _, name := range slices.Sorted(maps.Keys(b.callees)) {
		callee := b.callees[name]
		if callee.width >= narrowest {
			lab := b.lab || name == profile.Lab || name == profile.Others
			boxes = layOut(box{callee, left, b.depth + 1, lab}, narrowest, boxes)
		}
		left += callee.width
	}
	return boxes
}

// SVG draws the graph.
func (g Graph) SVG() []byte {
	root := g.tree()
	var boxes []box
	if root.width > 0 {
		boxes = layOut(box{frame: root}, root.width*narrowestFrame, nil)
	}
	rows, largestChange := 0, 0.0
	for _, b := range boxes {
		rows = max(rows, b.depth+1)
		largestChange = max(largestChange, math.Abs(b.ownChange))
	}
	height := top + rows*rowHeight + bottom
	legend := "Width is " + g.Unit + ". Click a frame to zoom."
	if g.Before != nil {
		legend = "Red grew and blue shrank, in own " + g.Unit + ". Width is the larger of the two. Click a frame to zoom."
	}

	var w bytes.Buffer
	fmt.Fprintf(&w, `<svg xmlns="http://www.w3.org/2000/svg" class="flame" width="100%%" height="%d" role="group" aria-label="%s" data-unit="%s">
<style>%s</style>
<rect class="paper" width="100%%" height="100%%"/>
<foreignObject width="100%%" height="%d"><div xmlns="http://www.w3.org/1999/xhtml" class="bar"><b>%[2]s</b><button type="button" disabled="">Reset zoom</button><input type="search" placeholder="Search" aria-label="Search functions"/><small>%[6]s</small><output></output></div></foreignObject>
`, height, wording.XML(g.Title), wording.XML(g.Unit), style, top, wording.XML(legend))
	for _, b := range boxes {
		share, class := b.width/root.width, "frame"
		if share < narrowestLabel {
			class += " narrow"
		}
		fill := colour(b)
		tip := fmt.Sprintf("%s: %s %s, %.2f%%", b.name, Number(b.after), g.Unit, 100*share)
		if g.Before != nil {
			fill = changeColour(b.ownChange, largestChange)
			tip = fmt.Sprintf("%s: %s → %s %s (%s, own %s)", b.name, Number(b.before), Number(b.after), g.Unit, Signed(b.after-b.before), Signed(b.ownChange))
		}
		// A nested svg clips its label, at any width of the window.
		fmt.Fprintf(&w, `<svg class="%s" x="%.5f%%" y="%d" width="%.5f%%" height="%d" data-weight="%.6g"><title>%s</title><rect width="100%%" height="100%%" fill="%s"/><text x="3" y="12">%s</text></svg>`+"\n",
			class, 100*b.left/root.width, top+(rows-1-b.depth)*rowHeight, 100*share, rowHeight, b.after, wording.XML(tip), fill, wording.XML(b.name))
	}
	fmt.Fprintf(&w, "<text class=\"details\" x=\"4\" y=\"%d\"></text>\n<script><![CDATA[\n%s]]></script>\n</svg>\n", height-7, script)
	return w.Bytes()
}

// colour is warm and follows the name, so a function looks alike in every graph.
func colour(b box) string {
	h := fnv.New32a()
	h.Write([]byte(b.name))
	n := h.Sum32()
	switch {
	case b.lab:
		return fmt.Sprintf("hsl(210,10%%,%d%%)", 70+n%12)
	case profile.IsLockWait(b.name):
		return "hsl(285,65%,75%)"
	}
	return fmt.Sprintf("hsl(%d,88%%,%d%%)", 14+n%36, 62+n>>8%12)
}

// changeColour goes by the root of the change, or one large change would pale the rest.
func changeColour(change, largest float64) string {
	hue, strength := 4, 0.0
	if change < 0 {
		hue = 212
	}
	if largest > 0 {
		strength = math.Sqrt(math.Abs(change) / largest)
	}
	return fmt.Sprintf("hsl(%d,%.0f%%,%.0f%%)", hue, min(90, 300*strength), 90-28*strength)
}

// Number writes a weight: whole where it is whole or large, else to about three digits.
func Number(v float64) string {
	digits := 2
	switch size := math.Abs(v); {
	case size >= 100 || v == math.Trunc(v):
		digits = 0
	case size >= 1:
		digits = 1
	case size < 0.01:
		digits = 4
	}
	return strconv.FormatFloat(v, 'f', digits, 64)
}

// Signed is Number for a change.
func Signed(v float64) string {
	if v > 0 {
		return "+" + Number(v)
	}
	return Number(v)
}
