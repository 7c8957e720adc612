package report

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"

	"twice/internal/summary"
)

// maxComment is a little less than GitHub takes in a comment.
const maxComment = 60_000

// A zero-width space keeps @name and #12 from calling people and issues.
var markdownEscaper = strings.NewReplacer(
	`\`, `\\`, "`", "\\`", "*", `\*`, "_", `\_`, "[", `\[`, "]", `\]`, "|", `\|`, "~", `\~`, "$", `\$`,
	"&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@&#8203;", "#", `\#&#8203;`, "://", ":&#8203;//")

var listMarker = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(\d*)([-+=.)])`) })

func inline(text string) string { return markdownEscaper.Replace(strings.TrimSpace(text)) }

// block is inline for text at the start of a line.
func block(text string) string { return listMarker().ReplaceAllString(inline(text), `$1\$2`) }

func writeMarkdown(w io.Writer, s *summary.Summary) {
	var page, details strings.Builder
	fmt.Fprintf(&page, "### %s\n\n**%s**\n", inline(title(s)), inline(Answer(s)))
	before, after := teller{s, 20, 120, false}.around()
	markdownChapters(&page, before)
	for _, t := range append(mainTables(s, doubtsByCode), profileTables(s)...) {
		markdownTable(&page, t)
	}
	markdownRemarks(&page, conditions(s, briefly))
	markdownChapters(&page, after)
	for _, t := range detailTables(s) {
		markdownTable(&details, t)
	}
	for _, list := range briefRemarks(s) {
		if list.Title == titleFacts {
			markdownRemarks(&details, list)
		} else {
			markdownRemarks(&page, list)
		}
	}
	if len(s.Command) > 0 {
		fmt.Fprintf(&details, "\nTo repeat this:\n\n    %s\n", commandLine(s))
	}
	fmt.Fprintf(&details, "\n%s\n", inline(byline(s)))
	if page.Len()+details.Len() > maxComment {
		fmt.Fprintf(w, "%s\nThe details are too long for a comment. The HTML report has them.\n", page.String())
		return
	}
	fmt.Fprintf(w, "%s\n<details><summary>Details</summary>\n%s\n</details>\n", page.String(), details.String())
}

func markdownTable(w io.Writer, t table) {
	if len(t.Rows) == 0 {
		return
	}
	if t.Title != "" {
		fmt.Fprintf(w, "\n#### %s\n", inline(t.Title))
	}
	head, rule := "\n|", "\n|"
	for _, c := range t.Columns {
		head += " " + inline(c.Head) + " |"
		if c.Right {
			rule += "--:|"
		} else {
			rule += ":--|"
		}
	}
	fmt.Fprintln(w, head+rule)
	for _, row := range t.Rows {
		line := "|"
		for _, c := range row {
			text := inline(c.Text)
			if c.Class == string(summary.Faster) || c.Class == string(summary.Slower) {
				text = "**" + text + "**"
			}
			line += " " + text + " |"
		}
		fmt.Fprintln(w, line)
	}
	if t.Legend != "" {
		fmt.Fprintf(w, "\n%s\n", inline(t.Legend))
	}
}

func markdownRemarks(w io.Writer, list remarks) {
	if len(list.Items) == 0 {
		return
	}
	fmt.Fprintf(w, "\n#### %s\n\n", list.Title)
	for _, item := range list.Items {
		bullet := "- "
		if item.Lead != "" {
			bullet += "**" + inline(item.Lead) + "**: "
		}
		if len(item.Lines) > 1 {
			fmt.Fprintln(w, strings.TrimSuffix(bullet, ": "))
			bullet = "  - "
		}
		for _, line := range item.Lines {
			fmt.Fprintln(w, bullet+block(line))
		}
		for _, remedy := range item.Remedies {
			fmt.Fprintln(w, "  - Remedy: "+inline(remedy))
		}
	}
}
