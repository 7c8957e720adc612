package device

import (
	"bytes"
	"slices"
	"strings"
)

// Parts cuts a Divisible command into small ones that come to the same: nft's
// commands, one a line, or the tables of iptables-restore.
func (c Change) Parts() (parts []Change) {
	const mostBytes, mostLines = 16 << 10, 150
	argv, table := c.Argv, ""
	var body []byte
	lines := 0
	cut := func() {
		if table != "" {
			body = slices.Concat([]byte(table), body, []byte("COMMIT\n"))
		}
		if len(body) > 0 {
			parts = append(parts, Change{Kind: Command, Argv: argv, Stdin: body})
		}
		body, lines = nil, 0
	}
	for line := range bytes.Lines(c.Stdin) {
		switch word := strings.TrimSpace(string(line)); {
		case strings.HasPrefix(word, "*"):
			argv, table = c.Argv, word+"\n"
		case word == "COMMIT":
			cut()
			table = ""
		default:
			body = append(body, line...)
			lines++
		}
		if len(body) > mostBytes || lines >= mostLines {
			cut()
			if table != "" { // only a table's first part empties it
				argv = append(slices.Clip(c.Argv), "--noflush")
			}
		}
	}
	cut()
	return parts
}
