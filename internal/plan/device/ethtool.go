package device

import (
	"fmt"
	"strings"

	"twice/internal/packet/driver"
)

// ethtoolHelp defines run, which sorts ethtool's failures, and now, which
// prints the last value of a name in one of its listings.
const ethtoolHelp = `run() {
	said=$(ethtool "$@" 2>&1) && return
	case $said in
	*unmodified* | *'parameters changed'*) ;;
	*'not supported'* | *'Could not change'* | *'unsupported parameter'*) absent 'the driver lacks it' ;;
	*'not permitted'*) denied "$said" ;;
	*) printf '%s\n' "$said" >&2; exit 1 ;;
	esac
}
now() { ethtool "$1" "$link" 2>/dev/null | sed -n "s/^$2:[[:space:]]*\([^[:space:]]*\).*/\1/p" | tail -n 1; }
`

func spellEthtool(c Change) spelling {
	head := assign("link", c.Link, "value", c.Value) + ethtoolHelp
	var save, do string
	switch c.Name {
	case "queues":
		head += `[ "$(ls -d "/sys/class/net/$link/queues/"rx-* 2>/dev/null | wc -l)" -ne "$value" ] || exit 0
` + need("ethtool") + `old=$(now -l Combined)
case $old in '' | 0 | n/a) old="rx $(now -l RX) tx $(now -l TX)" new="rx $value tx $value" ;; *) old="combined $old" new="combined $value" ;; esac
[ "$old" != "rx  tx " ] || absent 'the driver lacks it'
`
		save, do = `echo "run -L $link $old"`, `run -L "$link" $new`
	case "ring":
		head += need("ethtool") + `[ -n "$(now -g RX)" ] || absent 'the driver lacks it'` + "\n"
		save = `echo "run -G $link rx $(now -g RX) tx $(now -g TX)"`
		do = `run -G "$link" rx "$value" tx "$value"`
	case "pause":
		head += need("ethtool") + `[ -n "$(now -a RX)" ] || absent 'the driver lacks it'` + "\n"
		save = `echo "run -A $link autoneg $(now -a Autonegotiate) rx $(now -a RX) tx $(now -a TX)"`
		// With negotiation some drivers succeed and change nothing. Others refuse to do without it.
		do = `(run -A "$link" autoneg off rx "$value" tx "$value") 2>/dev/null || run -A "$link" rx "$value" tx "$value"
[ "$(now -a RX) $(now -a TX)" = "$value $value" ] || absent 'the driver keeps what the link negotiates; set it at the other end too'`
	case "moderation":
		head += need("ethtool") + `usecs=$(now -c rx-usecs) adaptive=$(now -c 'Adaptive RX')
case $usecs in '' | n/a) absent 'the driver lacks it' ;; esac
`
		// Some drivers take no interval while they adapt, hence the order.
		save = `[ "$adaptive" != on ] && [ "$adaptive" != off ] || echo "run -C $link adaptive-rx off"
echo "run -C $link rx-usecs $usecs"
[ "$adaptive" != on ] || echo "run -C $link adaptive-rx on"`
		do = adaptsAt() + `if [ "$value" = adaptive ]; then run -C "$link" adaptive-rx on; exit; fi
[ "$adaptive" != on ] || run -C "$link" adaptive-rx off
[ "$value" != off ] || value=0
run -C "$link" rx-usecs "$value"`
	default:
		// The listing has a long name for each offload, and TSO has parts.
		names := map[string][2]string{
			"tso": {"tcp-segmentation-offload", "tx-tcp[a-z0-9-]*-segmentation"},
			"lro": {"large-receive-offload", "large-receive-offload"},
			"gro": {"generic-receive-offload", "generic-receive-offload"},
		}[c.Name]
		head += need("ethtool") + assign("flag", c.Name, "name", names[0], "parts", names[1]) +
			`[ "$(now -k "$name")" != "$value" ] || exit 0` + "\n"
		save = `ethtool -k "$link" | sed -n "s/^[[:space:]]*\($parts\): \(o[nf]*\)$/\1 \2/p" |
	sed "s/^[a-z]*-receive-offload/$flag/; s/^/run -K $link /"`
		do = `run -K "$link" "$flag" "$value"
[ "$(now -k "$name")" = "$value" ] || absent 'the driver lacks it'`
	}
	return spelling{save: head + "cat <<'END'\n" + ethtoolHelp + "END\n" + save, do: head + do}
}

// adaptsAt is a script that turns "adaptive" into the interval that stands for it, where a driver has one.
func adaptsAt() string {
	script := `case $value/$(now -i driver) in` + "\n"
	for _, d := range driver.Of(Linux) {
		for name := range strings.FieldsSeq(d.Names) {
			if d.AdaptsAt > 0 {
				script += fmt.Sprintf("adaptive/%s) value=%d ;;\n", name, d.AdaptsAt)
			}
		}
	}
	return script + "esac\n"
}
