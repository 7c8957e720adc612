package device

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
)

// Cmdline returns boot settings as words of Linux's command line. "true" and an
// empty value give the bare name, as in nosmt, and "false" gives nothing.
func Cmdline(settings map[string]string) (string, error) {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if err := checkBoot(name, settings[name], ""); err != nil {
			return "", err
		}
		switch value := settings[name]; value {
		case "false":
		case "true", "":
			words = append(words, name)
		default:
			words = append(words, name+"="+value)
		}
	}
	return strings.Join(words, " "), nil
}

// checkBoot lets through only what no boot loader's language gives a meaning:
// their files are read by several programs, each with its own quoting.
func checkBoot(name, value, more string) error {
	if !plainName(name) {
		return fault.Inputf("%q is not a boot setting's name: use letters, digits, dots, dashes and underscores", name)
	}
	odd := func(r rune) bool { return !plainName("x"+string(r)) && !strings.ContainsRune(",:=/"+more, r) }
	if len(value) > maxValue || strings.ContainsFunc(value, odd) {
		return fault.Inputf("the boot setting %s can't be given %.80q safely: use letters, digits and marks of _.+@%%-,:=/",
			name, value)
	}
	return nil
}

// Boot returns the changes that give a host settings at its next boot.
func Boot(system string, settings map[string]string) ([]Change, error) {
	if len(settings) == 0 {
		return nil, nil
	}
	return systemNamed(system).boot(settings)
}

// BootedScript returns a script whose output is for CheckBooted.
func BootedScript(system string) string { return systemNamed(system).askBooted() }

// CheckBooted finds the settings that a host which has restarted does not have.
func CheckBooted(system string, settings map[string]string, output []byte) error {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if why := systemNamed(system).notBooted(name, settings[name], string(output)); why != "" {
			return fault.Inputf("the boot setting %s = %q is not in force after the restart: %s", name, settings[name], why)
		}
	}
	return nil
}

func (linux) askBooted() string { return "cat /proc/cmdline" }

func (linux) notBooted(name, value, cmdline string) string {
	// Dashes and underscores are alike to the kernel, the last word of a name wins, and what follows -- is init's.
	plain := func(word string) string { return strings.ReplaceAll(word, "-", "_") }
	found := "false"
	kernels, _, _ := strings.Cut(cmdline, " -- ")
	for word := range strings.FieldsSeq(kernels) {
		if key, given, _ := strings.Cut(word, "="); plain(key) == plain(name) {
			found = cmp.Or(given, "true")
		}
	}
	switch has := "the kernel's command line is " + strconv.Quote(strings.TrimSpace(cmdline)); {
	case found == cmp.Or(value, "true"):
		return ""
	case value == "false":
		return has + ". Twice only adds words, so take that one out of the boot loader's own settings"
	default:
		return has + ". Twice changes only GRUB's settings; for systemd-boot, U-Boot or a network boot, change them in a prepare step"
	}
}

func (freeBSD) askBooted() string { return "kenv" }

func (freeBSD) notBooted(name, value, environment string) string {
	found := strings.Trim(pairs(environment, "=")[name], `"`)
	if found == loaderValue(value) {
		return ""
	}
	return fmt.Sprintf("kenv has %q. Check that loader_conf_files names /boot/loader.conf.local, and that the restart reboots", found)
}

func loaderValue(value string) string {
	if value == "true" || value == "false" {
		return digit(value == "true")
	}
	return value
}

func (linux) boot(settings map[string]string) ([]Change, error) {
	c := Change{Kind: Command, Lasting: true, Outside: true}
	words, err := Cmdline(settings)
	if err != nil || words == "" {
		return nil, err
	}
	head := "words=" + shell.Quote(words) + " file=/etc/default/grub.d/zz-twice.cfg\n"
	c.Name = "add " + words + " to the kernel's command line"
	c.Save, c.Script = head+saveCmdline, head+setCmdline
	return []Change{c}, nil
}

const setCmdline = `if command -v grubby >/dev/null; then
	grubby --update-kernel="$(grubby --default-kernel)" --args="$words"
elif command -v update-grub >/dev/null; then
	mkdir -p "${file%/*}"
	echo "GRUB_CMDLINE_LINUX_DEFAULT=\"\$GRUB_CMDLINE_LINUX_DEFAULT $words\"" >"$file"
	update-grub
else
	absent 'the host has neither grubby nor update-grub; change its boot loader in a prepare step'
fi
sync`

// grubby replaces a word of the same name, so the old ones are put back too.
const saveCmdline = `if command -v grubby >/dev/null; then
	kernel=$(grubby --default-kernel)
	old=$(grubby --info="$kernel" | sed -n 's/^args="\(.*\)"$/\1/p' | head -n 1)
	echo "grubby --update-kernel=$(quote "$kernel") --remove-args=$(quote "$words")"
	[ -z "$old" ] || echo "grubby --update-kernel=$(quote "$kernel") --args=$(quote "$old")"
elif command -v update-grub >/dev/null; then
	echo "rm -f $file"
	[ -d "${file%/*}" ] || echo "rmdir ${file%/*} 2>/dev/null || :"
	echo update-grub
fi
echo sync`

func (freeBSD) boot(settings map[string]string) ([]Change, error) {
	c := Change{Kind: Command, Lasting: true, Outside: true}
	lines := "# For one trial of Twice, which removes these lines afterwards.\n"
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if err := checkBoot(name, settings[name], " "); err != nil {
			return nil, err
		}
		lines += name + `="` + loaderValue(settings[name]) + "\"\n"
	}
	// The loader reads this file after loader.conf, so its values win.
	const head = "file=/boot/loader.conf.local\n"
	c.Name = "add settings to loader.conf.local"
	c.Script = head + `[ -z "$(tail -c 1 "$file" 2>/dev/null)" ] || echo >>"$file"
printf %s ` + shell.Quote(lines) + ` >>"$file"
sync`
	c.Save = head + `if [ -e "$file" ]; then
	old=$(cat "$file"; echo .)
	echo "old=$(quote "$old")"
	printf '%s\n' 'printf %s "${old%.}" >'"$file"
else
	echo "rm -f $file"
fi
echo sync`
	return []Change{c}, nil
}
