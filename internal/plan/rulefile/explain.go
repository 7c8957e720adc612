package rulefile

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"twice/internal/base/wording"
)

var (
	// How nft and pfctl point into their input, and how iptables-restore and ipfw do.
	stdinLine = regexp.MustCompile(`(?:/dev/)?stdin:(\d+)`)
	bareLine  = regexp.MustCompile(`\b[Ll]ine:? (\d+)`)
	// nft repeats the statement that the kernel refused, and underlines the part.
	refused           = regexp.MustCompile(`Could not process rule: (?:No such file or directory|Operation not supported)\n(.*)\n( *)([~^ ]*\^[~^]*)`)
	namesUsers        = regexp.MustCompile(`--[ug]id-owner`)
	listedForIPTables = regexp.MustCompile(`\bxt (match|target) `)
)

// features has the kernel's option for each word of nft's that needs one of its own.
var features = map[string]string{
	"flowtable": "NF_FLOW_TABLE", "flow": "NFT_FLOW_OFFLOAD", "queue": "NFT_QUEUE", "tproxy": "NFT_TPROXY",
	"synproxy": "NFT_SYNPROXY", "osf": "NFT_OSF", "socket": "NFT_SOCKET", "quota": "NFT_QUOTA", "limit": "NFT_LIMIT",
	"log": "NFT_LOG", "reject": "NFT_REJECT", "fib": "NFT_FIB", "dup": "NFT_DUP_NETDEV or NFT_DUP_IPV4", "fwd": "NFT_FWD_NETDEV",
	"count": "NFT_CONNLIMIT", "masquerade": "NFT_MASQ", "redirect": "NFT_REDIR", "snat": "NFT_NAT", "dnat": "NFT_NAT",
	"numgen": "NFT_NUMGEN", "jhash": "NFT_HASH", "symhash": "NFT_HASH", "ipsec": "NFT_XFRM", "secmark": "NETWORK_SECMARK",
	"helper": "NF_CONNTRACK_FTP and its like", "netdev": "NF_TABLES_NETDEV", "bridge": "NF_TABLES_BRIDGE", "arp": "NF_TABLES_ARP",
}

// Explain returns a tool's complaint about Text with the user's files and lines
// in it, and below it what is missing, where that can be told.
func (f *File) Explain(complaint string) string {
	locate := func(pattern *regexp.Regexp) func(string) string {
		return func(match string) string {
			line, _ := strconv.Atoi(pattern.FindStringSubmatch(match)[1])
			return f.Locate(line).String()
		}
	}
	foreign := f.Language == "" && strings.Contains(complaint, "syntax error, unexpected") // as only nft puts it
	if foreign || len(f.Missing) > 0 && strings.Contains(complaint, "File not found") {
		// nft's parser stumbles over whatever follows, so only that error and its two lines of context count.
		complaint = strings.Join(strings.SplitN(complaint+"\n\n\n", "\n", 4)[:3], "\n")
	}
	lines := []string{stdinLine.ReplaceAllStringFunc(complaint, locate(stdinLine))}
	if f.Language != NFTables { // whose messages repeat the user's text
		lines[0] = bareLine.ReplaceAllStringFunc(lines[0], locate(bareLine))
	}
	for _, include := range f.Missing {
		lines = append(lines, include.String()+".")
	}
	if option := lacking(complaint); option != "" {
		lines = append(lines, fmt.Sprintf("This kernel seems to lack CONFIG_%s. "+
			"Load its module, or use 'twice run --lab' with a guest whose kernel has it.", option))
	}
	if f.Language == NFTables && listedForIPTables.Match(f.Text) {
		lines = append(lines, "nft can't read back the rules that it lists for iptables. Use the output of iptables-save.")
	}
	if foreign {
		lines = append(lines, "This looks like neither nftables' rules nor the output of iptables-save. For a script of iptables "+
			"commands, use what iptables-save prints after it.")
	}
	if f.Language == IPTables && strings.Contains(complaint, "doesn't exist") && bytes.Contains(f.Text, []byte("--match-set")) {
		lines = append(lines, "The rules need an ipset. Make it in an experiment's steps.dut.prepare, as with 'ipset restore'.")
	}
	if strings.Contains(complaint, "Invalid argument") && namesUsers.Match(f.Text) {
		lines = append(lines,
			"Without root, a lab knows no users or groups. Run Twice as root, or try a copy without the rules that name them.")
	}
	return strings.Join(lines, "\n")
}

// lacking returns the option that the first refused statement needs, or "".
func lacking(complaint string) string {
	m := refused.FindStringSubmatch(complaint)
	if m == nil {
		return ""
	}
	from := min(len(m[2]), len(m[1]))
	underlined := m[1][from:min(from+len(m[3]), len(m[1]))]
	// A table or flowtable has only its name underlined.
	for _, word := range strings.Fields(underlined + " " + m[1][:from]) {
		if features[word] != "" {
			return features[word]
		}
	}
	return ""
}

// String says what became of an include.
func (i Include) String() string {
	what := "was not found"
	if i.Pattern {
		what = "matches no file"
	}
	return fmt.Sprintf("%s: the include %q %s; put it in one of the places that Twice tried: %s",
		i.Place, i.Name, what, wording.Series(i.Tried))
}
