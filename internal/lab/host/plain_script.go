package host

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"twice/internal/base/shell"
)

// commandScript returns the text that runs c in a process group of its own, in
// the scope whose quoted folder is dir. It says "armed" and the group, waits for
// a line on its input, and ends with twice_done. With merge, all output goes to
// stderr, so that nothing left running can get into a later command's stdout.
func commandScript(dir string, c Command, merge bool) string {
	const longestArgument = 100 << 10
	scratch := dir + "/scratch." + rand.Text()
	var prepare []string
	stdin, text := "/dev/null", shell.Quote(c.Script)
	if len(c.Stdin) > 0 {
		stdin = scratch + ".in"
		prepare = append(prepare, writeFile(stdin, c.Stdin))
	}
	if len(c.Script) > longestArgument || strings.Contains(c.Script, "\x00") {
		prepare = append(prepare, writeFile(scratch+".sh", []byte(c.Script)))
		text = shell.Quote(". " + scratch + ".sh")
	}
	cleanUp := ""
	if len(prepare) > 0 {
		cleanUp = "rm -f " + scratch + ".*\n"
	}
	outputs := ""
	if merge {
		outputs = " >&2"
	}
	gate := `echo "$2" >"$1/group.$$" && echo $$ >"$1/$4" && printf '%s armed %s\n' "$3" $$ && read -r go <&3 && exec sh -c "$0" 3<&-` + outputs
	return fmt.Sprintf(`%s (
. %s/env && %s
exec $twice_setsid sh -c %s %s %[2]s "$twice_boot" "$twice_mark" leader.$$
) 3<&0 <%[6]s
twice_status=$? twice_alive= twice_group=
%s[ -f %[2]s/leader.$$ ] && read -r twice_group <%[2]s/leader.$$
if [ -n "$twice_group" ] && twice_signal 0 "$twice_group"; then twice_alive=alive; else rm -f %[2]s/group."$twice_group" %[2]s/leader.$$; fi
twice_done $twice_status $twice_alive`,
		strings.Join(append(prepare, ""), " &&\n"), dir, exports(c.Env)+":", shell.Quote(gate), text, stdin, cleanUp)
}

// exports returns lines that set the variables whose names sh can set.
func exports(env map[string]string) string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(env)) {
		const letters = "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
		if strings.IndexAny(name, letters) == 0 && strings.Trim(name, letters+"0123456789") == "" {
			fmt.Fprintf(&b, "export %s=%s\n", name, shell.Quote(env[name]))
		}
	}
	return b.String()
}

// writeJob returns a command that journals c as the nth of its kind.
func writeJob(kind string, n int, c Command, boot string) string {
	text := fmt.Sprintf("# %d %s\n%s%s\n", seconds(c.Limit()), boot, exports(c.Env), c.Script)
	// Half a script must never run.
	name := fmt.Sprintf("%s.%06d", kind, n)
	part := fmt.Sprintf("%s-%06d", kind, n)
	return writeFile(part, []byte(text)) + " && mv " + part + " " + name
}

// writeFile returns a command that puts any bytes in the file with the quoted
// name. It goes through cat, which unlike some shells says why a write failed.
func writeFile(name string, content []byte) string {
	var b strings.Builder
	b.WriteString("{ :\n")
	for chunk := range slices.Chunk(content, 16<<10) { // printf may be a program
		b.WriteString("printf '")
		for _, c := range chunk {
			if c != '\n' && (c < ' ' || c > '~' || strings.IndexByte(`'\%-`, c) >= 0) {
				fmt.Fprintf(&b, `\%03o`, c)
			} else {
				b.WriteByte(c)
			}
		}
		b.WriteString("'\n")
	}
	return b.String() + "} | cat >" + name
}
