// Revenue times the parsing and totalling of a JSON list of orders.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"
)

// The other fields are checked as JSON, and not kept.
type order struct {
	Quantity  uint32  `json:"qty"`
	UnitPrice float64 `json:"unit_price"`
}

type figures struct {
	RunsPerSecond float64 `json:"runs_per_second"`
	P50           float64 `json:"p50_us"`
	P95           float64 `json:"p95_us"`
	BytesPerRun   float64 `json:"bytes_per_run"`
	HundredRuns   string  `json:"hundred_runs"`
}

func revenue(text []byte) (total float64) {
	var orders []order
	if err := json.Unmarshal(text, &orders); err != nil {
		log.Fatal(err)
	}
	for _, each := range orders {
		total += float64(each.Quantity) * each.UnitPrice
	}
	return total
}

func timeRuns(text []byte, expected float64, microseconds []float64) {
	for run := range microseconds {
		start := time.Now()
		total := revenue(text)
		microseconds[run] = float64(time.Since(start)) / float64(time.Microsecond)
		if total != expected {
			log.Fatalf("one run gave %v, and another %v", expected, total)
		}
	}
}

func allocatedBytes() uint64 {
	var statistics runtime.MemStats
	runtime.ReadMemStats(&statistics)
	return statistics.TotalAlloc
}

// percentile goes by nearest rank.
func percentile(sorted []float64, percent int) float64 {
	return sorted[(len(sorted)*percent+99)/100-1]
}

func measure(text []byte, threads, runs int) figures {
	hundred := 0.0
	for range 100 {
		hundred += revenue(text)
	}
	expected := revenue(text)
	microseconds := make([]float64, threads*runs)
	var group sync.WaitGroup
	group.Add(threads)
	before, start := allocatedBytes(), time.Now()
	for share := range slices.Chunk(microseconds, runs) {
		go func() {
			defer group.Done()
			timeRuns(text, expected, share)
		}()
	}
	group.Wait()
	seconds, bytes := time.Since(start).Seconds(), allocatedBytes()-before
	slices.Sort(microseconds)
	return figures{
		RunsPerSecond: float64(len(microseconds)) / seconds,
		P50:           percentile(microseconds, 50),
		P95:           percentile(microseconds, 95),
		BytesPerRun:   float64(bytes) / float64(len(microseconds)),
		HundredRuns:   fmt.Sprintf("%.2f", hundred),
	}
}

func main() {
	log.SetFlags(0)
	path := flag.String("orders", "", "a JSON list of orders")
	threads := flag.Int("threads", 8, "how many run at once")
	runs := flag.Int("runs", 250, "for each thread")
	flag.Parse()
	if *path == "" || *threads < 1 || *runs < 1 {
		log.Fatal("--orders is required, and --threads and --runs must be at least 1")
	}
	text, err := os.ReadFile(*path)
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(measure(text, *threads, *runs)); err != nil {
		log.Fatal(err)
	}
}
