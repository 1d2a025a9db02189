package tools

import "testing"

func TestRenderTerminal(t *testing.T) {
	note := func(lines string) string { return "[" + lines + " overwritten line(s) left out; cat -v shows them]" }
	for output, want := range map[string]string{
		"plain\n\ttext":                              "plain\n\ttext",
		"dos\r\n\r\nlines\r\n":                       "dos\r\n\r\nlines\r\n",
		"\x1b[1;31merror\x1b[0m\x1b(B: x\x1b[K\n":    "error: x\n",
		"\x1b]8;;http://a\x1b\\link\x1b]8;;\x07\n":   "link\n",
		"\x1b]stray\nand \x1b text":                  "\x1b]stray\nand \x1b text",
		"\r1%\r2%\nWARN\n\r\x1b[K3%\r100%\r\ndone\n": "2%\nWARN\n100%\r\ndone\n" + note("2"),
		"last frame\r":                               "last frame",
		"1%\x1b[2K\x1b[1G2%\x1b[100D3%":              "3%\n" + note("2"),
		"wait |\b/\b-\bok":                           "wait ok",
		"top\na 1\nb 1\n\x1b[2Aa 2\nb 2\nend":        "top\na 2\nb 2\nend\n" + note("2"),
		"a 1\nb 1\n\x1b[2A\x1b[2Ka 2\r\x1b[2Bend":    "a 2\nb 1\nend\n" + note("1"),
		"a 1\nb 1\n\x1b[2F\x1b[Jdone\n":              "done\n" + note("2"),
		"kept\n\x1b[H\x1b[2Jnew":                     "kept\nnew",
		"\x1b[9A\b\x1b[99999999Bx":                   "x",
	} {
		if got := renderTerminal(output); got != want {
			t.Errorf("%q gave %q, want %q", output, got, want)
		}
	}
}
