package rulefile

import (
	"fmt"
	"strings"
	"testing"
)

func TestInterfacesOfBSDFiles(t *testing.T) {
	for text, want := range map[string]string{
		"lan = \"em0\"\npass in on $lan from $lan:network to any":            "em0!",
		"a=\"igb0\"\nboth = \"{\" $a \"igb1.5 }\"\npass on $both port pop3":  "igb0 igb1.5",
		"nat on wan from ! lan:network:0 to any -> (wan:0)":                  "wan lan!",
		"pass inet6 proto icmp6 from { em2, <x1> } to (em3) # on em4":        "em2! em3",
		"antispoof quick for { lo0 em5 }\nset skip on pflog0":                "em5!",
		"pass in \\\r\n on em6 from self to fe80::1 label \"x # y\"":         "em6",
		"add allow ip from any to any via tun* recv em0 xmit any":            "tun* em0",
		"c='ipfw add'\nw=$(route get default)\n$c deny ip via ${w} recv re0": "re0",
	} {
		if got := links(read(t, text)); got != want {
			t.Errorf("%q names %q, want %q", text, got, want)
		}
	}
}

func TestIPFWNumbersFindTheirLines(t *testing.T) {
	const file = "flush\nadd deny ip from any to any\nadd 50 count ip from any to any\n\nadd 50 count udp from any to any\nadd allow ip from any to any"
	for _, c := range []struct {
		numbers []int
		want    string
	}{
		{[]int{50, 50, 100, 200}, "3 5 2 6"},
		{[]int{50, 100, 200}, "0 0 0"}, // one was left out, and any line would be a guess
	} {
		var lines []string
		for _, place := range read(t, file).PlaceIPFW(c.numbers) {
			lines = append(lines, fmt.Sprint(place.Line))
		}
		equal(t, strings.Join(lines, " "), c.want)
	}
}

func TestAPFFilesIncludesTravelAndKeepTheirLines(t *testing.T) {
	files{"pf.conf": "include \"/etc/pf/macros\"\nblock all\n", "pf/macros": "lan = em0\npass on $lan\n"}.lay(t)
	f, err := Read("pf.conf", func(path string) string { return path })
	check(t, err)
	equal(t, links(f), "em0")
	printed := "anchor \"twice-0\" all\npass on em0 all\nanchor \"twice-1\" all\nblock drop all\n"
	equal(t, fmt.Sprint(f.PlacePF(printed, []string{"pass on em0 all", "block drop all"})), "[pf/macros:2 pf.conf:2]")
	equal(t, strings.Count(string(f.Marked()), pfMark), 2)
}
