package rulefile

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyRulesThatForwardedPacketsMeetTestForEstablished(t *testing.T) {
	nft := func(hook, rule string) string {
		return "table inet t {\n chain c {\n type filter hook " + hook + " priority 0; policy drop;\n " + rule + "\n }\n}\n"
	}
	ipt := func(rule string) string { return "*filter\n:own - [0:0]\n\n" + rule + "\nCOMMIT\n" }
	for text, want := range map[string]bool{
		nft("forward", "ct state related,established accept"):                     true,
		nft("forward", "ct state vmap { invalid : drop, established : accept }"):  true,
		nft("prerouting", "ct state $KNOWN accept"):                               true,
		nft("input", "ct state established accept"):                               false,
		nft("forward", `ct state new accept comment "before it is established"`):  false,
		nft("forward", "ct state invalid drop # not established"):                 false,
		ipt("-A FORWARD -m state --state RELATED,ESTABLISHED -j ACCEPT"):          true,
		ipt("-A own -m conntrack --ctstate ESTABLISHED -j ACCEPT"):                true,
		ipt("-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT"):              false,
		ipt(`-A FORWARD -m state --state NEW -m comment --comment "ESTABLISHED"`): false,
	} {
		path := filepath.Join(t.TempDir(), "rules")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		f, err := Read(path, filepath.Base)
		if err != nil {
			t.Fatal(err)
		}
		if rule, found := f.Established(); found != want || found && rule.Line != 4 {
			t.Errorf("%sgives %v, %v", text, rule, found)
		}
	}
}
