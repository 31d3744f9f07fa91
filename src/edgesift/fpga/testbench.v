// Checks the accelerator against the interpreter's answers, bit for bit. From this folder:
//   $ verilator --binary testbench.v accelerator.v && obj_dir/Vtestbench
//
// It resets the accelerator in mid-image, times a few images that come back to back, stalls the output
// until every buffer is full, and then sends all the images with random stalls at both ends.
/* verilator lint_off WIDTH */
module testbench;
  // SETTINGS
  localparam [63:0] TIMED = 8, AVERAGED = 4, ALL = TIMED + IMAGES;
  localparam [63:0] SECOND_RESET = 2 * PREDICTED + PIXELS / 2 + 9;

  reg [PIXEL_BITS-1:0] pixels[0:IMAGES*PIXELS-1];
  reg [63:0] answers[0:IMAGES*CLASSES-1];
  initial begin
    $readmemh("pixels.hex", pixels);
    $readmemh("answers.hex", answers);
  end

  reg aclk = 0;
  always #5 aclk = !aclk;
  reg [63:0] cycle = 0;
  always @(posedge aclk) cycle <= cycle + 1;
  wire aresetn = cycle > 1 && cycle != SECOND_RESET;

  reg [63:0] sent = 0, received = 0;
  reg in_valid = 0, out_ready = 0;
  wire in_ready, out_valid, out_last;
  wire [63:0] out_data;
  accelerator accelerator (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tvalid(in_valid), .s_axis_tready(in_ready),
      .s_axis_tdata(in_valid ? pixels[sent%(IMAGES*PIXELS)] : {PIXEL_BITS{1'b1}}),
      .m_axis_tvalid(out_valid), .m_axis_tready(out_ready), .m_axis_tdata(out_data), .m_axis_tlast(out_last)
  );

  // Each end keeps a stall mode for a random while: never, or in 1/4, 1/2 or 15/16 of the cycles.
  reg [63:0] prng = 64'h9e3779b97f4a7c15, stalled = 0;
  reg [3:0] modes = 0;
  wire [63:0] mixed = prng ^ prng << 13, remixed = mixed ^ mixed >> 7;
  function stalls(input [1:0] mode, input [3:0] draw);
    stalls = received >= TIMED * CLASSES && draw < (mode == 3 ? 15 : 4 * mode);
  endfunction
  wire taken = in_valid && in_ready;
  wire [63:0] allpending = (received < TIMED * CLASSES ? TIMED : ALL) * PIXELS;

  always @(posedge aclk) begin
    prng <= remixed ^ remixed << 17;
    if (prng[63:16] % PREDICTED == 0) modes <= prng[11:8];
    sent <= sent + taken;
    if (taken || !in_valid) in_valid <= sent + taken < allpending && !stalls(modes[1:0], prng[3:0]);
    if (received >= TIMED * CLASSES && stalled < FILLING) begin
      stalled <= stalled + 1;
      out_ready <= 0;
    end else out_ready <= !stalls(modes[3:2], prng[7:4]);
    if (!aresetn) begin
      sent <= 0;
      in_valid <= 0;
    end
  end

  wire [63:0] image = received / CLASSES, expected = answers[received%(IMAGES*CLASSES)];
  reg [63:0] first_pixel = 0, latency = 0, timer = 0, timed = 0, idle = 0;
  reg pending = 0;

  always @(posedge aclk)
    if (!aresetn) begin
      received <= 0;
      pending <= 0;
    end else begin
      if (taken && sent == 0) first_pixel <= cycle;
      pending <= out_valid && !out_ready;
      idle <= idle + 1;
      if (idle > 32 * FILLING) $fatal(1, "FAIL: no answer for image %0d", image % IMAGES);
      if (pending && !out_valid) $fatal(1, "FAIL: an answer was withdrawn");
      if (out_valid && (out_data !== expected || out_last !== (received % CLASSES == CLASSES - 1)))
        $fatal(1, "FAIL: image %0d, class %0d: got %h, not %h", image % IMAGES, received % CLASSES,
               out_data, expected);
      if (out_valid && out_ready) begin
        received <= received + 1;
        idle <= 0;
        if (out_last && image == 0) latency <= cycle - first_pixel;
        if (out_last && image == TIMED - 1 - AVERAGED) timer <= cycle;
        if (out_last && image == TIMED - 1) timed <= cycle - timer;
        if (out_last && image == ALL - 1) begin
          $display("PASS: %0d images; one every %0d cycles (predicted: %0d); the first took %0d", IMAGES,
                   (timed + AVERAGED - 1) / AVERAGED, PREDICTED, latency);
          $finish;
        end
      end
    end
endmodule
