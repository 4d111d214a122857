package units

import "testing"

func TestSizes(t *testing.T) {
	for text, want := range map[string]string{
		"512": "512 B", "1.5k": "1.5 KiB", "64 MiB": "64.0 MiB", "1GB": "954 MiB", "1048575B": "1.0 MiB",
		"": "", "0": "", "-1G": "", "NaN": "", "3 bytes": "", "1IB": "", "1MM": "",
	} {
		if n, err := ParseBytes(text); (err != nil) != (want == "") || err == nil && Bytes(n) != want {
			t.Errorf("%q gives %d, %v; want %q", text, n, err, want)
		}
	}
}

func TestTimesAndNumbers(t *testing.T) {
	for seconds, want := range map[float64]string{0: "0 s", 2e-10: "<1 ns", 456e-9: "456 ns", 2.34e-6: "2.3 µs", 110e-6: "110 µs", 0.0123: "12.3 ms", 75: "75.0 s"} {
		if got := Duration(seconds); got != want {
			t.Errorf("%v s is %q, want %q", seconds, got, want)
		}
	}
	if got := Number(123456) + " " + Number(1234.56) + " " + Number(1e12); got != "123456 1235 1e+12" {
		t.Errorf("got %q", got)
	}
	if low, high := Ends(1.00001, 1.00002); low != "1.00001" || high != "1.00002" {
		t.Errorf("close ends are %s and %s", low, high)
	}
}
