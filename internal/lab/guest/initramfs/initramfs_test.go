package initramfs

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/base/fault"
	"twice/internal/testenv/fuzz"
)

// bzImage returns the start of a kernel's image.
func bzImage(release string) string {
	head := make([]byte, 0x300)
	copy(head[510:], bootSignature)
	copy(head[setupMagicAt:], "HdrS")
	head[versionAt+1] = 1
	return string(head) + release + " (builder) #1 SMP\x00"
}

func debianPackage(files map[string]string) []byte {
	var data bytes.Buffer
	packed := gzip.NewWriter(&data)
	w := tar.NewWriter(packed)
	w.WriteHeader(&tar.Header{Name: "./lib/modules/out", Typeflag: tar.TypeSymlink, Linkname: "../../../../.."})
	for _, name := range slices.Sorted(maps.Keys(files)) {
		w.WriteHeader(&tar.Header{Name: name, Size: int64(len(files[name]))})
		io.WriteString(w, files[name])
	}
	w.Close()
	packed.Close()
	deb := []byte(arMagic)
	for _, member := range [][2]string{{"debian-binary", "2.0\n"}, {"control.tar", "odd"}, {"data.tar.gz", data.String()}} {
		deb = fmt.Appendf(deb, "%-48s%-10d`\n%s%s", member[0], len(member[1]), member[1], "\n"[:len(member[1])%2])
	}
	return deb
}

func put(t *testing.T, name, content string) string {
	t.Helper()
	if err := writeFile(name, strings.NewReader(content)); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestImagesAreKnownByContent(t *testing.T) {
	name := filepath.Join(t.TempDir(), "image")
	for content, want := range map[string]Format{
		bzImage("6.1"): Linux, string(debianPackage(nil)): Package, "QFI\xfb\x00": QCOW2,
		strings.Repeat("\x00", 510) + bootSignature: Raw, "": "", "text": "", "\xfd7zXZ\x00": "", arMagic: "",
	} {
		got, err := Identify(put(t, name, content))
		if got != want || want == "" && fault.Of(err) != fault.Input {
			t.Errorf("%.20q: got %q, %v", content, got, err)
		}
	}
}

func TestModulesAreFoundNearTheirKernel(t *testing.T) {
	for image, module := range map[string]string{
		"boot/vmlinuz":                     "lib/modules/6.9-rc1+/kernel/net/a-b.ko.xz",
		"bzImage":                          "lib/modules/6.9-rc1+/kernel/net/a-b.ko",
		"usr/lib/modules/6.9-rc1+/vmlinuz": "usr/lib/modules/6.9-rc1+/kernel/net/a-b.ko.zst",
		"arch/x86/boot/bzImage":            "net/a-b.ko",
	} {
		dir := filepath.Join(t.TempDir(), "tree")
		put(t, filepath.Join(dir, module), "")
		put(t, filepath.Join(dir, "modules.order"), "net/a-b.o\nnet/unbuilt.o\n")
		put(t, filepath.Join(dir, "lib/modules/6.8/kernel/net/other.ko"), "")
		k, err := Cache(t.TempDir()).Open(t.Context(), put(t, filepath.Join(dir, image), bzImage("6.9-rc1+")))
		if err != nil || k.Release != "6.9-rc1+" || !slices.Equal(k.wanted(nil, false), []string{"a_b"}) {
			t.Errorf("%s: got %+v, %v", image, k, err)
		}
	}
}

func TestPackagesAreCachedByChecksum(t *testing.T) {
	dir := t.TempDir()
	cache, deb := Cache(filepath.Join(dir, "a", "cache")), filepath.Join(dir, "kernel.deb")
	open := func(release string) *Kernel {
		put(t, deb, string(debianPackage(map[string]string{
			"./boot/vmlinuz-" + release: bzImage(release), "./usr/lib/modules/" + release + "/kernel/net/x.ko": "",
			"./lib/modules/out/escaped": "", "./lib/modules/../../../../../escaped": "",
		})))
		k, err := cache.Open(t.Context(), deb)
		if err != nil || k.Release != release || !k.HasModule("x") {
			t.Fatalf("got %+v, %v", k, err)
		}
		return k
	}
	first, second := open("6.1"), open("6.2")
	mark := put(t, filepath.Join(first.Image, "../mark"), "")
	if _, err := os.Stat(mark); open("6.1").Image != first.Image || err != nil {
		t.Errorf("the package was unpacked again (%v)", err)
	}
	filepath.WalkDir(dir, func(name string, e fs.DirEntry, _ error) error {
		if e.Name() == "escaped" && !strings.HasSuffix(name, "/lib/modules/out/escaped") {
			t.Errorf("wrote %s", name)
		}
		return nil
	})

	long := time.Now().Add(-2 * unusedFor)
	users := put(t, filepath.Join(string(cache), "packages", "mine"), "")
	os.Chtimes(filepath.Dir(filepath.Dir(first.Image)), long, long)
	os.Chtimes(users, long, long)
	cache.Prune()
	for name, kept := range map[string]bool{first.Image: false, second.Image: true, users: true} {
		if _, err := os.Stat(name); (err == nil) != kept {
			t.Errorf("after pruning, %s: %v", name, err)
		}
	}
}

func TestBadPackagesAreTheInputsFault(t *testing.T) {
	whole := debianPackage(map[string]string{"./boot/vmlinuz-6.1": bzImage("6.1")})
	for content, want := range map[string]string{
		string(whole[:len(whole)-30]): "cut short", string(debianPackage(nil)): "does not hold one kernel",
	} {
		_, err := Cache(t.TempDir()).Open(t.Context(), put(t, filepath.Join(t.TempDir(), "k.deb"), content))
		if fault.Of(err) != fault.Input || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

const someModinfo = "alias=rtnl-link-vlan\x00depends=garp,nf-x\x00softdep=pre: crc32c post: later\x00alias=two words\x00depends=\x00"

func TestModinfo(t *testing.T) {
	if got := fmt.Sprint(parseModinfo([]byte(someModinfo))); got != "{[garp nf_x crc32c] [rtnl-link-vlan]}" {
		t.Errorf("got %s", got)
	}
}

func TestEveryModuleLoadsAfterThoseItNeeds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	infos := map[string]modinfo{}
	for i := 1; i < 60; i++ { // m0 is built in
		infos[fmt.Sprint("m", i)] = modinfo{depends: []string{fmt.Sprint("m", random.IntN(i)), fmt.Sprint("m", random.IntN(i))}}
	}
	depends, _ := moduleLists(infos)
	if n := bytes.Count(depends, []byte(".ko:")); n != len(infos) {
		t.Fatalf("%d lines", n)
	}
	for line := range strings.Lines(strings.NewReplacer(".ko", "", ":", "").Replace(string(depends))) {
		loaded := map[string]bool{"m0": true}
		for _, name := range slices.Backward(strings.Fields(line)) {
			if loaded[name] || slices.ContainsFunc(infos[name].depends, func(d string) bool { return !loaded[d] }) {
				t.Fatalf("%s is out of place in %s", name, line)
			}
			loaded[name] = true
		}
	}
}

const someLdd = "\tlinux-vdso.so.1 (0x7ffd)\n\tlibc.so.6 => /my libs/libc.so.6 (0x7f01)\n\tlibx.so => not found\n\t/lib64/ld.so.2 (0x7f02)\n"

func TestLdd(t *testing.T) {
	if got := parseLdd(someLdd); !slices.Equal(got, []string{"/my libs/libc.so.6", "/lib64/ld.so.2"}) {
		t.Errorf("got %q", got)
	}
}

func FuzzParsers(f *testing.F) {
	for _, seed := range []string{bzImage("6.1"), string(debianPackage(nil)), someModinfo, someLdd} {
		fuzz.Add(f, []byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		formatOf(data)
		parseLdd(string(data))
		if release := setupRelease(data); strings.Contains(release, "/") {
			t.Errorf("the release %q is a path", release)
		}
		if member, err := dataMember(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))); err == nil {
			if n, _ := io.Copy(io.Discard, member); n != member.(*io.SectionReader).Size() {
				t.Errorf("a member of %d bytes is cut short", n)
			}
		}
		info := parseModinfo(data)
		if _, aliases := moduleLists(map[string]modinfo{"m": info}); bytes.Count(aliases, []byte("\n")) != len(info.aliases) {
			t.Errorf("aliases %q", aliases)
		}
	})
}
