package initramfs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"twice/internal/base/fault"
)

const (
	elfMagic  = "\x7fELF"
	maxModule = 1 << 30
)

// module is a loadable module on the controller.
type module struct {
	file  string
	place string // in the kernel's tree, such as net/8021q/8021q.ko
}

func moduleName(word string) string { return strings.ReplaceAll(word, "-", "_") }

// findModules looks where packages and 'make modules_install' put the modules of
// an image, and then in the tree where it was built. A kernel may have none.
func findModules(image, release string) (map[string]module, error) {
	modules := map[string]module{}
	add := func(root, name string) {
		base, suffix, _ := strings.Cut(path.Base(name), ".")
		// As with depmod, one in updates wins; it comes later in the walk.
		if slices.Contains([]string{"ko", "ko.gz", "ko.xz", "ko.zst"}, suffix) {
			modules[moduleName(base)] = module{filepath.Join(root, name), strings.TrimPrefix(name, "kernel/")}
		}
	}
	image, err := filepath.EvalSymlinks(image)
	if err == nil {
		image, err = filepath.Abs(image)
	}
	if err != nil {
		return nil, err
	}
	dir := filepath.Dir(image)
	for _, near := range []string{"lib/modules", "usr/lib/modules", "../lib/modules", "../usr/lib/modules", "../../modules"} {
		root := filepath.Join(dir, near, release)
		if _, err := os.Stat(root); err != nil {
			continue
		}
		return modules, fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
			add(root, name)
			return err
		})
	}
	for _, root := range []string{dir, strings.TrimSuffix(strings.TrimSuffix(dir, "/arch/x86/boot"), "/arch/x86_64/boot")} {
		order, _ := os.ReadFile(filepath.Join(root, "modules.order"))
		for name := range strings.FieldsSeq(string(order)) {
			// The list has named .o files since Linux 6.2.
			name = strings.TrimSuffix(strings.TrimSuffix(name, ".ko"), ".o") + ".ko"
			if _, err := os.Stat(filepath.Join(root, name)); err == nil {
				add(root, name)
			}
		}
	}
	return modules, nil
}

// Every module would make a boot slow, so a guest gets those that a router or a
// firewall may ask for.
const (
	usualModules = `^(net/|crypto/|arch/x86/crypto/(crc32|aesni|ghash)|drivers/net/([^/]+$|(bonding|ipvlan|vxlan|wireguard|team)/)|` +
		`drivers/virtio/virtio_pci|drivers/char/virtio_console|updates/|extra/)`
	unusualModules = `^net/(9p|appletalk|atm|ax25|batman-adv|bluetooth|can|ceph|dccp|ieee802154|mac80211|mac802154|netrom|nfc|` +
		`phonet|rds|rfkill|rose|rxrpc|sctp|smc|sunrpc|tipc|vmw_vsock|wireless|x25)/`
)

// HasModule reports whether the kernel has a loadable module of that name.
func (k *Kernel) HasModule(name string) bool { return k.modules[moduleName(name)].file != "" }

// wanted returns the usual modules, and those that words name.
func (k *Kernel) wanted(words []string, allNICs bool) []string {
	usual, unusual := regexp.MustCompile(usualModules), regexp.MustCompile(unusualModules)
	var names []string
	for name, m := range k.modules {
		isUsual := usual.MatchString(m.place) && !unusual.MatchString(m.place)
		isNIC := strings.HasPrefix(m.place, "drivers/net/ethernet/")
		if isUsual || allNICs && isNIC {
			names = append(names, name)
		}
	}
	for _, word := range words {
		names = append(names, moduleName(word))
	}
	slices.Sort(names)
	return names
}

// modinfo is what a module says about itself.
type modinfo struct{ depends, aliases []string }

// parseModinfo reads a .modinfo section. A module that this one would like
// loaded first counts as one that it needs, since BusyBox knows no others.
func parseModinfo(section []byte) (info modinfo) {
	for field := range strings.SplitSeq(string(section), "\x00") {
		key, value, _ := strings.Cut(field, "=")
		words := strings.Fields(strings.ReplaceAll(value, ",", " "))
		switch {
		case key == "alias" && len(strings.Fields(value)) == 1:
			info.aliases = append(info.aliases, strings.TrimSpace(value))
		case key == "softdep" && len(words) > 0 && words[0] == "pre:":
			if end := slices.Index(words, "post:"); end > 0 {
				words = words[:end]
			}
			words = words[1:]
			fallthrough
		case key == "depends":
			for _, name := range words {
				info.depends = append(info.depends, moduleName(name))
			}
		}
	}
	return info
}

// read returns a module uncompressed, as not every kernel can do that itself.
func (k *Kernel) read(ctx context.Context, m module) ([]byte, modinfo, error) {
	data, err := os.ReadFile(m.file)
	if err == nil && !has(data, 0, elfMagic) {
		sum, plain := sha256.Sum256(data), ""
		plain, err = k.cache.entry("modules", sum[:], func(name string) error {
			return decompress(ctx, bytes.NewReader(data), func(r io.Reader) error {
				return writeFile(name, io.LimitReader(r, maxModule))
			})
		})
		if err == nil {
			data, err = os.ReadFile(plain)
		}
	}
	if err != nil {
		return nil, modinfo{}, fmt.Errorf("the module %s: %w", m.file, err)
	}
	section, err := modinfoSection(data)
	if err != nil {
		return nil, modinfo{}, fault.Inputf("%s is no kernel module (%w); build or install the modules again", m.file, err)
	}
	return data, parseModinfo(section), nil
}

func modinfoSection(module []byte) ([]byte, error) {
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, errors.New("it has no .modinfo")
	}
	return section.Data()
}

// addModules packs modules with all that they depend on, and the lists that
// modprobe reads.
func (a *archive) addModules(ctx context.Context, k *Kernel, names []string) error {
	root, infos := "/lib/modules/"+k.Release+"/", map[string]modinfo{}
	for ; len(names) > 0; names = names[1:] {
		name := names[0]
		if _, done := infos[name]; done || !k.HasModule(name) {
			continue
		}
		data, info, err := k.read(ctx, k.modules[name])
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		a.file(root+name+".ko", 0o644, data)
		infos[name] = info
		names = append(names, info.depends...)
	}
	depends, aliases := moduleLists(infos)
	a.file(root+"modules.dep", 0o644, depends)
	a.file(root+"modules.alias", 0o644, aliases)
	return nil
}

// moduleLists writes modules.dep and modules.alias. modprobe loads a module's
// dependencies from the right, so each stands before those that it needs.
func moduleLists(infos map[string]modinfo) (depends, aliases []byte) {
	for _, name := range slices.Sorted(maps.Keys(infos)) {
		var order []string
		seen := map[string]bool{}
		var visit func(string)
		visit = func(name string) {
			info, packed := infos[name]
			if packed && !seen[name] {
				seen[name] = true
				for _, needed := range info.depends {
					visit(needed)
				}
				order = append(order, name+".ko")
			}
		}
		visit(name)
		slices.Reverse(order)
		order[0] += ":"
		depends = fmt.Appendln(depends, strings.Join(order, " "))
		for _, alias := range infos[name].aliases {
			aliases = fmt.Appendln(aliases, "alias", alias, name)
		}
	}
	return depends, aliases
}
