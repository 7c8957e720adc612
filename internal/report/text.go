package report

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"twice/internal/summary"
)

const (
	textWidth = 100
	gutter    = 2
	// briefly is how many cases or statements a remark lists where room is short.
	briefly = 4
)

// screen is where text goes.
type screen struct {
	width  int
	colour bool
}

func screenOf(w io.Writer) screen {
	if file, ok := w.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return screen{min(max(width, 60), 120), os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
		}
	}
	return screen{width: textWidth}
}

const classBold = "bold"

var colours = map[string]string{
	string(summary.Faster): "32", string(summary.Slower): "31", string(summary.Unclear): "33",
	classDoubt: "33", classMuted: "2", classBold: "1",
}

func (sc screen) paint(class, text string) string {
	if !sc.colour || colours[class] == "" || text == "" {
		return text
	}
	return "\x1b[" + colours[class] + "m" + text + "\x1b[0m"
}

// columnsOf is how wide text stands in a terminal, whatever the locale.
var columnsOf = (&runewidth.Condition{StrictEmojiNeutral: true}).StringWidth

func writeText(w io.Writer, sc screen, s *summary.Summary) {
	sc.paragraph(w, "", "", "", title(s))
	fmt.Fprintln(w)
	sc.paragraph(w, classBold, "", "", Answer(s))

	codes := doubtCodes(s.Cases...)
	marks := func(own []string) string {
		var numbers []string
		for i, code := range codes {
			if slices.Contains(own, code) {
				numbers = append(numbers, strconv.Itoa(i+1))
			}
		}
		if numbers == nil {
			return ""
		}
		return "[" + strings.Join(numbers, ",") + "]"
	}
	var details []table
	lists := briefRemarks(s)
	if s.Firewall == nil {
		details = slices.Concat(detailTables(s), profileTables(s))
	} else { // which has enough to say
		lists = slices.DeleteFunc(lists, func(list remarks) bool { return list.Title == titleFacts })
	}
	before, after := teller{s, 10, sc.width - 40, true}.around()
	sc.chapters(w, before)
	for _, t := range mainTables(s, marks) {
		sc.table(w, t)
	}
	sc.remarks(w, conditions(s, briefly), marks)
	for _, t := range details {
		sc.table(w, t)
	}
	sc.chapters(w, after)
	for _, list := range lists {
		sc.remarks(w, list, marks)
	}
}

func (sc screen) remarks(w io.Writer, list remarks, marks doubtCell) {
	if len(list.Items) == 0 {
		return
	}
	fmt.Fprintf(w, "\n%s\n", sc.paint(classBold, list.Title))
	for _, item := range list.Items {
		bullet := "  - "
		if list.Title == titleDoubts {
			bullet = "  " + marks([]string{item.Lead}) + " "
		}
		indent := strings.Repeat(" ", len(bullet))
		for _, line := range item.flat() {
			sc.paragraph(w, "", bullet, indent, line)
			bullet = indent
		}
	}
}

// paragraph wraps text between words.
func (sc screen) paragraph(w io.Writer, class, first, indent, text string) {
	line := ""
	for word := range strings.FieldsSeq(text) {
		if line != "" && len(first)+columnsOf(line)+1+columnsOf(word) > min(sc.width, textWidth) {
			fmt.Fprintln(w, first+sc.paint(class, line))
			first, line = indent, ""
		}
		line = strings.TrimPrefix(line+" "+word, " ")
	}
	fmt.Fprintln(w, first+sc.paint(class, line))
}

// table fits t to the screen. A table with a legend or verdicts keeps a number
// and its limit on one line, so long names go on lines of their own. Any other
// continues below with the columns that are left.
func (sc screen) table(w io.Writer, t table) {
	if len(t.Rows) == 0 {
		return
	}
	head := make([]cell, len(t.Columns))
	for i, c := range t.Columns {
		head[i] = muted(c.Head)
	}
	rows := append([][]cell{head}, t.Rows...)
	widths := make([]int, len(t.Columns))
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], columnsOf(c.Text))
		}
	}
	whole := t.Legend != "" || slices.Contains(t.Columns, left("verdict"))
	rest := 0
	for _, width := range widths[1:] {
		rest += gutter + width
	}
	if widths[0]+rest > sc.width && (whole || widths[0] > sc.width/2) {
		widths[0] = max(gutter, min(columnsOf(head[0].Text), sc.width-rest))
	}

	fmt.Fprintln(w)
	if t.Title != "" {
		fmt.Fprintln(w, sc.paint(classBold, t.Title))
	}
	for from, to := 1, 1; from < len(widths); from = to {
		for used := widths[0]; to < len(widths) && (whole || to == from || used+gutter+widths[to] <= sc.width); to++ {
			used += gutter + widths[to]
		}
		if from > 1 {
			fmt.Fprintln(w)
		}
		for r, row := range rows {
			if r > 0 && !slices.ContainsFunc(row[from:to], func(c cell) bool { return c.Text != "" }) {
				continue
			}
			first := row[0]
			if columnsOf(first.Text) > widths[0] {
				if r > 0 {
					fmt.Fprintln(w, first.Text)
				}
				first = cell{}
			}
			line := sc.pad(first, widths[0], false)
			for i := from; i < to; i++ {
				line += strings.Repeat(" ", gutter) + sc.pad(row[i], widths[i], t.Columns[i].Right)
			}
			fmt.Fprintln(w, strings.TrimRight(line, " "))
		}
	}
	if t.Legend != "" {
		fmt.Fprintln(w)
		sc.paragraph(w, classMuted, "", "", t.Legend)
	}
}

func (sc screen) pad(c cell, width int, right bool) string {
	fill := strings.Repeat(" ", width-columnsOf(c.Text))
	if right {
		return fill + sc.paint(c.Class, c.Text)
	}
	return sc.paint(c.Class, c.Text) + fill
}
