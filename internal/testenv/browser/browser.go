// Package browser lets a test open a page in real Chromium. The test fails if
// the page reports an error, opens a dialog or asks for anything but itself.
package browser

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"twice/internal/testenv"
)

// Widths of a window, in CSS pixels.
const (
	Desktop = 1100
	Phone   = 390
)

const patience = 2 * time.Minute

// Tab is the one tab of a browser that ends with the test.
type Tab struct {
	// Context is for calls to chromedp itself.
	Context context.Context
	t       testing.TB

	mu       sync.Mutex
	own      []string // the addresses that Open loaded
	problems []string
}

// New starts Chromium: the program that TWICE_BROWSER names, or one on the PATH.
func New(t testing.TB) *Tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program(t)), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"), chromedp.WSURLReadTimeout(patience))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	tab := &Tab{Context: ctx, t: t}
	tab.View(Desktop, "light")

	watch(tab, runtime.ExceptionThrown, func(e runtime.EventExceptionThrown) string {
		if thrown := e.ExceptionDetails.Exception; thrown != nil {
			return "an exception: " + thrown.Description
		}
		return "an exception: " + e.ExceptionDetails.Text
	})
	watch(tab, runtime.ConsoleAPICalled, func(e runtime.EventConsoleAPICalled) string { return fmt.Sprint("a call of console.", e.Type) })
	watch(tab, log.EntryAdded, func(e log.EventEntryAdded) string {
		if e.Entry.Level != "error" {
			return ""
		}
		return "console: " + e.Entry.Text
	})
	watch(tab, page.JavascriptDialogOpening, func(e page.EventJavascriptDialogOpening) string { return "a dialog: " + e.Message })
	watch(tab, network.RequestWillBeSent, func(e network.EventRequestWillBeSent) string {
		address := e.Request.URL
		if slices.Contains(tab.own, address) || strings.HasPrefix(address, "data:") || strings.HasPrefix(address, "blob:") {
			return ""
		}
		return "a request for " + address
	})
	t.Cleanup(func() {
		for _, problem := range tab.Problems() {
			t.Errorf("in the browser: %s", problem)
		}
	})
	return tab
}

func program(t testing.TB) string {
	t.Helper()
	for _, name := range []string{os.Getenv("TWICE_BROWSER"), "chromium-browser", "google-chrome", "chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return testenv.Tool(t, "chromium")
}

// watch records what describe, which runs under the lock, says of each event.
func watch[E any](tab *Tab, event cdp.Event[E], describe func(E) string) {
	events := chromedp.Events(tab.Context, event)
	go func() {
		for e, err := range events {
			if err != nil {
				return
			}
			tab.mu.Lock()
			if problem := describe(e); problem != "" {
				tab.problems = append(tab.problems, problem)
			}
			tab.mu.Unlock()
		}
	}()
}

// Problems returns what went wrong since the last call. What nobody takes fails the test at its end.
func (tab *Tab) Problems() []string {
	// Events arrive before the reply to a later call, but other goroutines record them.
	_, err := chromedp.Run(tab.Context, chromedp.Evaluate[bool]("true"))
	time.Sleep(100 * time.Millisecond)
	tab.mu.Lock()
	defer tab.mu.Unlock()
	problems := tab.problems
	tab.problems = nil
	if err != nil {
		problems = append(problems, err.Error())
	}
	return problems
}

func (tab *Tab) must(err error) {
	tab.t.Helper()
	if err != nil {
		tab.t.Fatalf("browser: %v", err)
	}
}

// Open loads a file.
func (tab *Tab) Open(path string) {
	tab.t.Helper()
	path, err := filepath.Abs(path)
	tab.must(err)
	address := (&url.URL{Scheme: "file", Path: path}).String()
	tab.mu.Lock()
	tab.own = append(tab.own, address)
	tab.mu.Unlock()
	tab.must(chromedp.Do(tab.Context, chromedp.Navigate(address)))
}

// OpenHTML loads a page from a file of its own.
func (tab *Tab) OpenHTML(html []byte) {
	tab.t.Helper()
	path := filepath.Join(tab.t.TempDir(), "page.html")
	tab.must(os.WriteFile(path, html, 0o666))
	tab.Open(path)
}

// View sets the window's width, and the theme: "light", "dark", or "print" from a dark desktop.
func (tab *Tab) View(width int, theme string) {
	tab.t.Helper()
	tab.must(chromedp.Do(tab.Context, chromedp.EmulateViewport(int64(width), 800)))
	media := "screen"
	if theme == "print" {
		media, theme = theme, "dark"
	}
	_, err := chromedp.Call(tab.Context, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Media: media, Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}}})
	tab.must(err)
}

// Eval returns the value of a JavaScript expression.
func Eval[T any](tab *Tab, expression string) T {
	tab.t.Helper()
	v, err := chromedp.Run(tab.Context, chromedp.Evaluate[T](expression))
	tab.must(err)
	return v
}

// Text returns what the first element that matches shows, which is nothing if it is hidden.
func (tab *Tab) Text(selector string) string {
	tab.t.Helper()
	return Eval[string](tab, fmt.Sprintf(`(e => e.checkVisibility() ? e.innerText ?? e.textContent : "")(document.querySelector(%q))`, selector))
}

// centre scrolls to the first visible element that matches, and returns its middle.
func (tab *Tab) centre(selector string) (x, y float64) {
	tab.t.Helper()
	at, err := chromedp.Run(tab.Context, chromedp.Evaluate[[]float64](fmt.Sprintf(`(async () => {
		const e = [...document.querySelectorAll(%q)].find(e => e.getBoundingClientRect().width > 0);
		if (!e) return [];
		e.scrollIntoView({block: "center"});
		await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
		const box = e.getBoundingClientRect();
		return [box.x + box.width / 2, box.y + box.height / 2];
	})()`, selector), chromedp.EvalAwaitPromise))
	tab.must(err)
	if len(at) != 2 {
		tab.t.Fatalf("browser: nothing visible matches %s", selector)
	}
	return at[0], at[1]
}

// Hover moves the mouse onto the first visible element that matches.
func (tab *Tab) Hover(selector string) {
	tab.t.Helper()
	x, y := tab.centre(selector)
	tab.must(chromedp.Do(tab.Context, chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x, y)))
}

// Click clicks the first visible element that matches.
func (tab *Tab) Click(selector string) {
	tab.t.Helper()
	tab.must(chromedp.Do(tab.Context, chromedp.MouseClickXY(tab.centre(selector))))
}

// Download clicks an element, and returns the path of the file that the page then saves.
func (tab *Tab) Download(selector string) string {
	tab.t.Helper()
	dir := tab.t.TempDir()
	_, err := chromedp.CallBrowser(tab.Context, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir})
	tab.must(err)
	tab.Click(selector)
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		files, _ := os.ReadDir(dir)
		if time.Since(start) > patience/4 {
			tab.t.Fatalf("browser: no download ended; the folder holds %v", files)
		}
		if len(files) == 1 && !strings.HasPrefix(files[0].Name(), ".") && filepath.Ext(files[0].Name()) != ".crdownload" {
			return filepath.Join(dir, files[0].Name())
		}
	}
}

// Screenshot saves the whole page as NAME.png, if TWICE_SCREENSHOTS names a folder.
func (tab *Tab) Screenshot(name string) {
	tab.t.Helper()
	if dir := os.Getenv("TWICE_SCREENSHOTS"); dir != "" {
		png, err := chromedp.Run(tab.Context, chromedp.FullScreenshot(100))
		tab.must(err)
		tab.must(os.WriteFile(filepath.Join(dir, name+".png"), png, 0o666))
	}
}
